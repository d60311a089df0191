#include "gemm/boxes.h"

#include <snug/error.h>

#include <cstring>

namespace snug::gemm {

TensorMap tensor_map(BoxSource source, const void* data, Device device) {
  source.data = data;
  if (device.is_cuda()) return encode_for_gpu(source, device);
  // The tests' emulator reads the source itself.
  TensorMap map{};
  std::memcpy(map.bytes.data(), &source, sizeof source);
  return map;
}

#if !SNUG_WITH_CUDA
TensorMap encode_for_gpu(const BoxSource& /*source*/, Device /*gpu*/) {
  throw CudaError("snug was built without CUDA");
}
#endif

}  // namespace snug::gemm
