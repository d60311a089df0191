// One token usually runs on decode.cu. Otherwise tokens are added to the cache by append.cu, and then go to
// the tiled kernel.

#include "attention/cached_launch.h"

#include <snug/views.h>

#include <algorithm>
#include <bit>

#include "attention/tiled.h"
#include "attention/tiling.h"
#include "attention/views.h"
#include "backend/index_fault.h"
#include "jit/module.h"
#include "scratch.h"

namespace snug::attend {
namespace {

constexpr int threads = 256;

/// How decode.cu shares out the work. It does not depend on the GPU, so neither does the workspace.
struct Split {
  static bool suits(const CachedProblem& p) {
    // With many heads to each key, plain arithmetic falls behind memory. For a large cache, that outweighs
    // the launches that the tiled kernel adds.
    if (!suits_tensor_cores(p) && itemsize(p.dtype()) == 2 && p.heads() >= 4 * p.key_heads() &&
        p.capacity() >= 256 && p.keys.nbytes() >= 16_MiB)
      return false;
    return p.tokens() == 1 && p.keys.shape() == p.values.shape() && has_aligned_rows(p.keys) &&
           has_aligned_rows(p.values) && vectors_in_row(p) <= 32;
  }
  static bool suits_tensor_cores(const CachedProblem& p) {
    return p.heads() > p.key_heads() && itemsize(p.dtype()) == 2 &&
           (p.keys.shape(3) == 64 || p.keys.shape(3) == 128);
  }

  explicit Split(const CachedProblem& p)
      : team(static_cast<int64_t>(std::bit_ceil<uint64_t>(vectors_in_row(p)))) {
    const bool in_warps = suits_tensor_cores(p);
    const auto threads_for = [&](int64_t rows) { return in_warps ? 2 * rows : team * ceil_div(rows, depth); };
    // A short cache has no rows for more threads. Each also moves an element of the new value.
    const int64_t useful = std::max({threads_for(p.capacity()), p.keys.shape(3), int64_t{32}});
    block_threads = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(useful, threads)));
    const int64_t rounds = ceil_div(threads_for(p.capacity()), block_threads);
    // Heads that share their keys read them once, if that leaves enough blocks, or a long cache gives them.
    const int64_t group = p.heads() / p.key_heads();
    for (int64_t count = 2; count <= (in_warps ? 8 : 4); ++count) {
      if (group % count == 0 && (p.batch() * p.heads() / count >= enough_blocks || (in_warps && rounds > 8)))
        block_heads = count;
    }
    sets = p.batch() * p.heads() / block_heads;
    // A second kernel to merge the splits costs as much as a few rounds. A long cache is worth more blocks.
    const int64_t blocks = std::clamp(sets * rounds / 8, enough_blocks, 8 * enough_blocks);
    splits = rounds <= 2 ? 1 : std::clamp<int64_t>(blocks / sets, 1, std::min<int64_t>(rounds, 64));
  }

  static int64_t vectors_in_row(const CachedProblem& p) { return p.keys.shape(3) * itemsize(p.dtype()) / 16; }

  static constexpr int64_t enough_blocks = 128;
  static constexpr int64_t depth = 4;
  int64_t team, block_heads = 1, sets, splits;
  int block_threads;
};

std::string definitions(const CachedProblem& p) {
  return fmt::format(
      "using T = {};\n"
      "constexpr bool rotates = {};\n"
      "constexpr int key_size = {}, value_size = {}, fault_id = {};\n",
      p.dtype(), p.frequencies.defined(), p.k.shape(3), p.v.shape(3),
      detail::index_fault_id("cached_attention"));
}

class CachedLaunch : public Launch {
 protected:
  CachedLaunch(const CachedProblem& p, const Target& target, int64_t splits)
      : arguments_{.q = view_of(p.q),
                   .k = view_of(p.k),
                   .v = view_of(p.v),
                   .keys = view_of(p.keys),
                   .values = view_of(p.values),
                   .position = view_of(p.position),
                   .frequencies = view_of(p.frequencies),
                   .out = view_of(p.out),
                   .fault = jit::index_fault_address(target),
                   .batch = p.batch(),
                   .heads = p.heads(),
                   .key_heads = p.key_heads(),
                   .tokens = p.tokens(),
                   .capacity = p.capacity(),
                   .splits = splits,
                   .scale = p.scale} {}

  CacheArguments arguments(const Addresses& at) const {
    CacheArguments a = arguments_;
    bind(at.inputs, {&a.q, &a.k, &a.v, &a.keys, &a.values, &a.position, &a.frequencies});
    bind(at.outputs, {&a.out, &a.keys, &a.values});
    a.workspace = at.workspace;
    return a;
  }

 private:
  CacheArguments arguments_;
};

class DecodeLaunch final : public CachedLaunch {
 public:
  DecodeLaunch(const CachedProblem& p, const Split& split, const Target& target)
      : CachedLaunch(p, target, split.splits),
        grid_{checked_mul(split.sets, split.splits), split.block_threads},
        merge_grid_{ceil_div(p.out.size(), threads / 2), threads / 2} {
    const bool on_tensor_cores = Split::suits_tensor_cores(p) && (p.dtype() == f16 || target.gpu.sm >= 80);
    // A brief kernel should fit beside the products before and after it.
    const int resident = on_tensor_cores ? 2 : split.block_heads == 1 ? 3 : 1;
    // The next product starts early, and one block of it fits beside this. An idle multiprocessor would take
    // two.
    if (on_tensor_cores && target.gpu.sm >= 90)
      grid_.blocks = std::max<int64_t>(grid_.blocks, target.gpu.multiprocessors);
    // A narrower model's next products would all fetch their weights at once, and hold up the cache's rows.
    const bool lets_products_in = on_tensor_cores && p.heads() * p.keys.shape(3) >= 4096;
    grid_.shrinks_l1 = merge_grid_.shrinks_l1 = grid_.blocks <= 2 * target.gpu.multiprocessors;
    const auto module = jit::load(
        fmt::format("{}constexpr int threads = {}, resident = {}, team = {}, depth = {}, block_heads = {};\n"
                    "constexpr bool lets_products_in = {};\n"
                    "#include \"attention/decode_{}.cuh\"\nusing Sums = {};\n"
                    "#include \"attention/decode.cu\"\n",
                    definitions(p), split.block_threads, resident, split.team, Split::depth,
                    split.block_heads, lets_products_in, on_tensor_cores ? "warps" : "teams",
                    on_tensor_cores ? "WarpSums" : "TeamSums"),
        target);
    decode_ = module->kernel("decode_attention");
    if (split.splits > 1) merge_ = module->kernel("merge_splits");
  }

  void enqueue(const Addresses& at) const override {
    const CacheArguments a = arguments(at);
    decode_->launch(grid_, at.stream, a);
    if (merge_) merge_->launch(merge_grid_, at.stream, a);
  }

 private:
  jit::Grid grid_, merge_grid_;
  std::shared_ptr<const jit::Kernel> decode_, merge_;
};

/// Attention over the whole cache. The workspace holds its `q`, contiguous, its `log_sum_exp` and its own
/// workspace.
Problem over_cache(const CachedProblem& p) {
  const auto scratch = [](const Shape& shape, DType dtype) {
    return detail::placeholder(shape, dtype, Device::meta());
  };
  const Tensor log_sum_exp = scratch({p.batch(), p.heads(), p.tokens(), 1}, compute_dtype(p.dtype()));
  // For one token, the heads that share their keys are the rows of one matrix, and so read those once.
  const auto rows = [&](const Tensor& t) {
    return p.tokens() == 1 ? unflatten(select(t, 2, 0), 1, {p.key_heads(), -1}) : t;
  };
  Problem problem(
      {.causal = p.tokens() > 1, .scale = p.scale},
      {{rows(scratch(p.q.shape(), p.dtype())), p.keys, p.values}, {rows(p.out), rows(log_sum_exp)}});
  problem.position = p.position;
  return problem;
}

int64_t log_sum_exp_offset(const CachedProblem& p) { return round_up(p.q.nbytes(), 256); }

int64_t own_workspace_offset(const CachedProblem& p) {
  return checked_add(log_sum_exp_offset(p),
                     round_up(p.q.size() / p.q.shape(3) * itemsize(compute_dtype(p.dtype())), 256));
}

class PrefillLaunch final : public CachedLaunch {
 public:
  PrefillLaunch(const CachedProblem& p, const Target& target)
      : CachedLaunch(p, target, 1),
        grid_{ceil_div(p.q.size() / p.q.shape(3), threads / 32), threads},
        append_(jit::load(definitions(p) + "#include \"attention/append.cu\"\n", target)
                    ->kernel("append_to_cache")),
        attention_(prepare_tiled(over_cache(p), target)),
        log_sum_exp_offset_(log_sum_exp_offset(p)),
        own_workspace_offset_(own_workspace_offset(p)) {}

  void enqueue(const Addresses& at) const override {
    const CacheArguments a = arguments(at);
    append_->launch(grid_, at.stream, a);
    attention_->enqueue({.inputs = {at.workspace, a.keys.data, a.values.data, a.position.data},
                         .outputs = {a.out.data, static_cast<std::byte*>(at.workspace) + log_sum_exp_offset_},
                         .workspace = static_cast<std::byte*>(at.workspace) + own_workspace_offset_,
                         .stream = at.stream});
  }

 private:
  jit::Grid grid_;
  std::shared_ptr<const jit::Kernel> append_;
  std::unique_ptr<Launch> attention_;
  int64_t log_sum_exp_offset_, own_workspace_offset_;
};

}  // namespace

int64_t cached_workspace(const CachedProblem& p) {
  if (!Split::suits(p)) return checked_add(own_workspace_offset(p), tiled_workspace(over_cache(p)));
  const int64_t splits = Split(p).splits;
  const int64_t partial_bytes = (p.v.shape(3) + 2) * itemsize(compute_dtype(p.dtype()));
  return splits == 1 ? 0 : checked_mul(p.batch() * p.heads(), splits * partial_bytes);
}

KernelEstimate cached_estimate(const CachedProblem& p) {
  // The position is not known until it runs, so this is for a cache that the tokens fill.
  const int64_t traffic = p.q.nbytes() + p.out.nbytes() + p.keys.nbytes() + p.values.nbytes();
  if (Split::suits(p))
    return {.implementation = "decoding kernel",
            .memory_efficiency = Split::suits_tensor_cores(p) ? 0.9 : 0.45,
            .launches = 3,
            .traffic = traffic};
  const double flops =
      static_cast<double>(p.q.size() + p.out.size()) * static_cast<double>(2 * p.capacity() - p.tokens());
  KernelEstimate estimate = tiled_estimate(over_cache(p), flops);
  estimate.launches += 1;
  estimate.traffic = traffic;
  return estimate;
}

std::unique_ptr<Launch> prepare_cached(const CachedProblem& p, const Target& target) {
  if (Split::suits(p)) return std::make_unique<DecodeLaunch>(p, Split(p), target);
  return std::make_unique<PrefillLaunch>(p, target);
}

}  // namespace snug::attend
