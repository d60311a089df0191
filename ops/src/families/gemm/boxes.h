#pragma once

#include <snug/device.h>

#include <array>

// Operands as the copy engine of sm_90 (TMA) reads them.

namespace snug::gemm {

/// A stack of matrices of 16-bit elements, read in boxes. Its inner axis is contiguous.
struct BoxSource {
  static constexpr int64_t longest_stride = int64_t{1} << 38;

  const void* data = nullptr;
  int64_t inner, outer, batches, outer_stride, batch_stride;
  /// A box's row has 32, 64 or 128 bytes, and is swizzled over that width.
  int64_t box_inner = 64, box_outer = 64;
};

/// The 128 bytes that describe a BoxSource to a kernel.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> bytes;
};

TensorMap tensor_map(BoxSource source, const void* data, Device device);
TensorMap encode_for_gpu(const BoxSource& source, Device gpu);

}  // namespace snug::gemm
