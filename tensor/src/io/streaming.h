#pragma once

#include <snug/tensor.h>

#include <array>

#include "core/tracer.h"
#include "io/file.h"

namespace snug::io {

/// A row-major array in a file.
struct StoredArray {
  Spec spec;
  int64_t offset = 0;
  bool big_endian = false;
};

/// The bytes that `spec` takes. Throws FormatError, naming `what` of `file`, if no tensor can have its shape.
int64_t stored_bytes(const Spec& spec, const InputFile& file, std::string_view what);

/// While it lives, no gradient tape sees this thread's ops.
class Untraced {
 public:
  /// Throws CaptureError, naming `action`, inside a traced step.
  explicit Untraced(std::string_view action);

 private:
  std::optional<detail::TracerScope> scope_;
};

/// Moves tensors between files and devices, a piece at a time. Its callers hold an Untraced.
class Streamer {
 public:
  /// `on_read` is told the bytes of each piece.
  explicit Streamer(std::function<void(int64_t)> on_read = {}) : on_read_(std::move(on_read)) {}

  /// `target` has the array's shape.
  void read(const InputFile& file, const StoredArray& array, const Tensor& target);
  void read_slices(const InputFile& file, const StoredArray& array, int64_t axis, Device device,
                   const std::function<void(const Tensor&, int64_t start)>& visit);
  /// In row-major order.
  void write(AtomicFile& file, const Tensor& tensor);

 private:
  /// A contiguous CPU tensor on its way to or from `device`. For a GPU two take turns, so that the disk can
  /// fill one while the GPU empties the other.
  Tensor staging(const Spec& spec, Device device);
  /// Fills `host`, which is contiguous, from `runs` equal stretches of the file that are `stride` bytes
  /// apart.
  void fill(const Tensor& host, const InputFile& file, const StoredArray& from, int64_t runs = 1,
            int64_t stride = 0) const;

  std::function<void(int64_t)> on_read_;
  std::array<Tensor, 2> buffers_;
};

}  // namespace snug::io
