#include "conv/library.h"

#include <algorithm>

namespace snug::conv {

std::optional<bool> shared_packing(const Problem& problem) {
  for (const bool channels_last : {true, false}) {
    const auto is_packed = [&](const Tensor& t) {
      return Layout{t.shape(), t.strides()} == packed_layout(t.shape(), channels_last);
    };
    if (is_packed(problem.x) && is_packed(problem.w) && is_packed(problem.y)) return channels_last;
  }
  return {};
}

int64_t images_per_call(const Problem& problem) {
  const int64_t batch = problem.x.shape(0);
  const int64_t most = INT32_MAX / (std::max(problem.x.size(), problem.y.size()) / batch);
  // A multiple of 8 images keeps the alignment of the first.
  return most >= batch ? batch : most >= 8 ? most / 8 * 8 : most;
}

bool has_inexact_engines(const Problem& problem) {
  if (problem.dtype() == f32) return problem.pass == Pass::w && !problem.tf32;
  return itemsize(problem.dtype()) == 2 && problem.pass != Pass::y && shared_packing(problem) != true;
}

bool suits_cudnn(const Problem& problem) {
  if (has_inexact_engines(problem)) return false;
  // The weights' gradient is not split, as the calls' results would be rounded before they were added.
  const int64_t fewest_images = problem.pass == Pass::w ? problem.x.shape(0) : 1;
  const auto is_small = [](const Window& w) {
    return std::max({w.stride, w.dilation, w.padding_before, w.padding_after}) <= UINT16_MAX;
  };
  return !is_depthwise(problem.w.shape(), problem.x.shape(1)) && shared_packing(problem).has_value() &&
         images_per_call(problem) >= fewest_images && problem.w.size() <= INT32_MAX &&
         std::ranges::all_of(problem.windows, is_small);
}

int64_t cudnn_workspace(const Problem& problem, int64_t limit) {
  // Copies of the operands in the layout that tensor cores want, and partial sums of the weights' gradient.
  const int64_t copies = problem.x.nbytes() + problem.w.nbytes() + problem.y.nbytes();
  const int64_t sums = problem.pass == Pass::w ? 16 * problem.w.size() * itemsize(f32) : 0;
  return std::min(limit, 2 * copies + sums + 1_MiB);
}

#if !SNUG_WITH_CUDNN
std::unique_ptr<Launch> prepare_cudnn(const Problem& /*problem*/, const Target& /*target*/) {
  return nullptr;
}
#endif

}  // namespace snug::conv
