#include "attention/fused.h"

#include <algorithm>

#include "core/storage.h"

namespace snug::attend {
namespace {

bool suits_cudnn(const Tensor& t) {
  const Layout& layout = t.layout();
  // Not all of its kernels have 64-bit offsets, and some put batches and heads on the short axes of a grid.
  return t.size() > 0 && has_aligned_rows(t) && !layout.overlaps_itself() &&
         layout.lowest() == layout.offset && layout.span() <= INT32_MAX && t.shape(0) <= UINT16_MAX &&
         t.shape(1) <= UINT16_MAX && t.shape(3) <= 256;
}

}  // namespace

bool suits_cudnn(const Problem& problem) {
  // Its backward pass adds to d_q with atomics, unless it is given room for all the scores.
  if (problem.pass == Pass::backward && (problem.deterministic || problem.queries() == 1)) return false;
  // A kernel may find the largest score, or mask, before it scales.
  if (problem.scale <= 0 || problem.softcap > 0 || problem.dropout > 0) return false;
  if (problem.causal && problem.queries() != problem.keys()) return false;
  return itemsize(problem.dtype()) == 2 && !problem.mask.defined() &&
         std::ranges::all_of(problem.matrices(), [](const Tensor& t) { return suits_cudnn(t); });
}

bool is_cudnn_right(const Problem& problem, int sm, size_t version) {
  if (sm < 80 || version < 91002) return false;
  // Decoding gives wrong values on Blackwell from 9.19 on (pytorch/pytorch#193893).
  if (problem.pass == Pass::forward) return problem.queries() > 1 || sm < 100 || version < 91900;
  // Only a causal mask hides the empty half of the last 128 keys, where very negative scores give NaN
  // (pytorch/pytorch#196678). Builds after 9.25 have been seen to do it too (NVIDIA/cudnn-frontend#628).
  if (sm == 90 && problem.keys() % 128 == 64 && !problem.causal) return false;
  // NVIDIA's own front end turns the rest down, or works around it.
  return (version > 91500 || problem.keys() % 128 == 0) &&
         (sm == 90 || std::max(problem.key_size(), problem.value_size()) <= 128);
}

int64_t cudnn_workspace(const Problem& problem) {
  constexpr int64_t bookkeeping = 4_KiB;
  if (problem.pass == Pass::forward) {
    // A lone query is spread over the GPU by cutting its keys into parts, each with a result and two
    // statistics.
    const int64_t parts = problem.queries() == 1 ? std::min<int64_t>(ceil_div(problem.keys(), 64), 32) : 0;
    return bookkeeping + parts * (problem.value_size() + 2) * problem.log_sum_exp.nbytes();
  }
  // The sums for d_q in f32, a number for each query, and d_k and d_v for each head of a group.
  int64_t bytes = bookkeeping + problem.q.size() * itemsize(f32) + problem.log_sum_exp.nbytes();
  const int64_t group = problem.heads() / problem.key_heads();
  if (group > 1) bytes += group * (problem.k.nbytes() + problem.v.nbytes());
  return round_up(bytes, detail::allocation_alignment);
}

#if !SNUG_WITH_CUDNN
std::unique_ptr<Launch> prepare_cudnn(const Problem& /*problem*/, const Target& /*target*/) {
  return nullptr;
}
#endif

}  // namespace snug::attend
