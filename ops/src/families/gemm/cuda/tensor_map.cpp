#include <bit>

#include "cuda/api.h"
#include "gemm/boxes.h"

namespace snug::gemm {

TensorMap encode_for_gpu(const BoxSource& source, Device gpu) {
  constexpr int64_t item = 2;
  const auto wide = [](int64_t count) { return static_cast<cuuint64_t>(count); };
  const std::array sizes = {wide(source.inner), wide(source.outer), wide(source.batches)};
  const std::array strides = {wide(source.outer_stride * item), wide(source.batch_stride * item)};
  const std::array<cuuint32_t, 3> box = {static_cast<cuuint32_t>(source.box_inner),
                                         static_cast<cuuint32_t>(source.box_outer), 1};
  const CUtensorMapSwizzle swizzle = source.box_inner == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : source.box_inner == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                              : CU_TENSOR_MAP_SWIZZLE_32B;
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  const cuda::DeviceScope scope(gpu);
  CUtensorMap map{};
  cuda::check(cuda::driver().cuTensorMapEncodeTiled(
                  &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), const_cast<void*>(source.data),
                  sizes.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                  swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
              "cuTensorMapEncodeTiled");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace snug::gemm
