#include "conv/library.h"

#include <algorithm>

namespace snug::conv {

std::optional<bool> shared_packing(const Problem& problem) {
  for (const bool channels_last : {true, false}) {
    const auto fits = [&](const Tensor& t) { return is_packed(t, channels_last); };
    if (fits(problem.x) && fits(problem.w) && fits(problem.y)) return channels_last;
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
  if (problem.dtype() == f32) return problem.pass == Pass::w && !problem.tf32 && !problem.winograd;
  return itemsize(problem.dtype()) == 2 && problem.pass != Pass::y && shared_packing(problem) != true;
}

bool suits_cudnn(const Problem& problem) {
  if (has_inexact_engines(problem) || problem.has_few_channels()) return false;
  // The weights' gradient is not split, as the calls' results would be rounded before they were added.
  const int64_t fewest_images = problem.pass == Pass::w ? problem.x.shape(0) : 1;
  const auto is_small = [](const Window& w) {
    return std::max({w.stride, w.dilation, w.padding_before, w.padding_after}) <= UINT16_MAX;
  };
  return !is_depthwise(problem.w.shape(), problem.x.shape(1)) && shared_packing(problem).has_value() &&
         images_per_call(problem) >= fewest_images && problem.w.size() <= INT32_MAX &&
         std::ranges::all_of(problem.windows, is_small);
}

bool has_fusing_engines(const Problem& problem) {
  return problem.pass == Pass::y && problem.uses_tensor_cores() && problem.groups() == 1 &&
         images_per_call(problem) == problem.x.shape(0);
}

int64_t cudnn_workspace(const Problem& p, int64_t limit) {
  // Tensor cores want the channels last, in whole 16-byte words, and the other engines want them first.
  const int64_t word = 16 / itemsize(p.dtype());
  const bool is_transposed = p.uses_tensor_cores() != shared_packing(p).value_or(false);
  const int64_t channels = p.w.shape(1), outputs = p.w.shape(0) / p.groups();
  const bool is_padded = p.uses_tensor_cores() && (channels % word != 0 || outputs % word != 0);
  const auto copy = [&](const Tensor& t, int64_t size) {
    return is_transposed || is_padded ? t.nbytes() / size * round_up(size, word) : 0;
  };
  // The gradients' engines rearrange the weight whatever its layout.
  const int64_t weights =
      std::max(copy(p.w, channels), p.pass == Pass::y && p.uses_tensor_cores() ? 0 : p.w.nbytes());
  const int64_t copies = copy(p.x, channels) + copy(p.y, outputs) + 2 * weights;

  // A result too small to fill the card has its sums split among blocks.
  constexpr int64_t sums_to_fill_a_gpu = 1 << 23, shortest_run = 128;
  const int64_t size = p.result().size();
  const int64_t parts =
      std::min(std::max<int64_t>(sums_to_fill_a_gpu / size, p.pass == Pass::w ? 4 : 0), p.k() / shortest_run);
  const int64_t sums = parts > 1 ? parts * size * itemsize(compute_dtype(p.dtype())) : 0;

  // Winograd's transform turns 4 x 4 pixels into 6 x 6, and the tiles at the edges are partly empty.
  const int64_t transformed = p.winograd ? 3 * (p.x.nbytes() + p.y.nbytes()) + 4 * p.w.nbytes() : 0;
  return std::min(limit, std::max(copies + sums, transformed) + least_cudnn_workspace);
}

#if !SNUG_WITH_CUDNN
std::unique_ptr<Launch> prepare_cudnn(const Settings& /*settings*/, const loop::Fused& /*fused*/,
                                      const Target& /*target*/) {
  return nullptr;
}

std::vector<std::unique_ptr<Launch>> alternatives(const Settings& /*settings*/, const loop::Fused& /*fused*/,
                                                  const Target& /*target*/) {
  return {};
}
#endif

}  // namespace snug::conv
