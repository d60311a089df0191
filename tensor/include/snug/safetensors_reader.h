#pragma once

#include <snug/tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace snug {

/// What a checkpoint's header says of one tensor.
struct StoredTensor {
  std::string name;
  /// The path of the shard that holds it.
  std::string file;
  Shape shape;
  /// Nothing if snug lacks it.
  std::optional<DType> dtype;
  /// As the file spells it.
  std::string dtype_name;
  int64_t bytes = 0;
};

/// An open safetensors checkpoint, for loading weights straight into the form in which they are used:
///
///   SafetensorsReader reader(folder);
///   Tensor weight = empty({1280, 2560, 3, 3}, f16);
///   reader.read("conv.kernel", permute(weight, {2, 3, 1, 0}));
///
/// The rules of io.h apply. It is for one thread at a time.
class SafetensorsReader {
 public:
  /// `path` is as for load_safetensors. Checks every header. `on_read` is told the bytes of each piece.
  explicit SafetensorsReader(const std::string& path, std::function<void(int64_t)> on_read = {});
  ~SafetensorsReader();

  /// In the order of their bytes, which is the quickest in which to read them.
  const std::vector<StoredTensor>& tensors() const;
  /// Of all the shards.
  const std::map<std::string, std::string>& metadata() const;

  /// Overwrites `target`, which has the stored shape, and any dtype, strides and device. That device needs
  /// room for one more piece of 8 MiB.
  void read(const std::string& name, const Tensor& target, CallSite = {});

  /// The same for as many of the stored elements as `target` has, in row-major order from `first` on.
  void read_elements(const std::string& name, int64_t first, const Tensor& target, CallSite = {});

  /// Gives `visit` consecutive slices along `axis`, on `device` and of the stored dtype, each with the
  /// position at which it starts. A slice has at most 8 MiB, unless one position takes more.
  void read_slices(const std::string& name, int64_t axis, Device device,
                   const std::function<void(const Tensor& slice, int64_t start)>& visit, CallSite = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug
