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

/// Moves tensors between files and devices, a piece at a time.
class Streamer {
 public:
  /// Throws CaptureError, naming `action`, inside a traced step.
  explicit Streamer(std::string_view action);

  /// A new contiguous tensor of `dtype`.
  Tensor read(const InputFile& file, const StoredArray& array, DType dtype, Device device);
  /// In row-major order.
  void write(AtomicFile& file, const Tensor& tensor);

 private:
  /// A contiguous CPU tensor on its way to or from `device`. Two take turns, so that the disk can fill one
  /// while the GPU empties the other.
  Tensor staging(const Spec& spec, Device device);

  std::array<Tensor, 2> buffers_;
  std::optional<detail::TracerScope> untraced_;
};

}  // namespace snug::io
