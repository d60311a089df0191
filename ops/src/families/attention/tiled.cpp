#include "attention/tiled.h"

#include <algorithm>

#include "attention/views.h"
#include "jit/module.h"
#include "jit/named_launch.h"

namespace snug::attend {
namespace {

/// The sizes that tiles.cuh describes. They fit the 64 KiB of shared memory that every supported GPU has.
struct Tiling {
  static constexpr int64_t owned = 64;
  static constexpr int threads = 128;
  static constexpr int64_t longest_row = 256;  ///< In bytes. A result's share must fit in registers too.

  explicit Tiling(const Problem& problem) {
    const int64_t item = itemsize(problem.dtype());
    const int64_t head_size = std::max(problem.key_size(), problem.value_size());
    slices = ceil_div(head_size * item, longest_row);
    width = round_up(ceil_div(head_size, slices), 16);
    // The backward pass holds twice as much, in shared memory and in registers.
    const bool is_forward = problem.pass == Pass::forward;
    step = item < 8 && (is_forward || width * item <= longest_row / 2) ? 64 : 32;
    shared_bytes = ((is_forward ? 1 : 2) * owned + 2 * step) * (width * item + 16);
  }

  jit::Grid grid(int64_t matrices, int64_t rows) const {
    return {checked_mul(checked_mul(matrices, ceil_div(rows, owned)), slices), threads, shared_bytes};
  }

  int64_t slices, width, step, shared_bytes;
};

std::string source_for(const Problem& problem, const Tiling& tiling, std::string_view file) {
  const bool is_aligned = std::ranges::all_of(problem.matrices(), has_aligned_rows);
  return fmt::format(
      "using T = {};\n"
      "using Mask = {};\n"
      "constexpr bool causal = {}, is_cached = {}, wants_d_mask = {};\n"
      "constexpr int key_size = {}, value_size = {}, owned = {}, step = {}, width = {}, lanes = {};\n"
      "#include \"attention/{}.cu\"\n",
      problem.dtype(), problem.mask.defined() ? dtype_name(problem.mask.dtype()) : "void", problem.causal,
      problem.position.defined(), problem.d_mask.defined(), problem.key_size(), problem.value_size(),
      Tiling::owned, tiling.step, tiling.width, is_aligned ? 16 / itemsize(problem.dtype()) : 1, file);
}

class TiledLaunch final : public jit::NamedLaunch {
 public:
  /// With `fused`, it runs that and then only repairs its results.
  TiledLaunch(const Problem& p, const Target& target, std::unique_ptr<Launch> fused = nullptr)
      : fused_(std::move(fused)),
        pass_(p.pass),
        is_cached_(p.position.defined()),
        arguments_{.q = view_of(p.q),
                   .k = view_of(p.k),
                   .v = view_of(p.v),
                   .mask = view_of(p.mask),
                   .out = view_of(p.out),
                   .log_sum_exp = view_of(p.log_sum_exp),
                   .d_q = view_of(p.d_q),
                   .d_k = view_of(p.d_k),
                   .d_v = view_of(p.d_v),
                   .d_mask = view_of(p.d_mask),
                   .d_out = view_of(p.d_out),
                   .notes = view_of(Layout::contiguous({p.batch(), p.heads(), p.queries(), 2}).strides),
                   .position = view_of(p.position),
                   .heads = p.heads(),
                   .key_heads = p.key_heads(),
                   .queries = p.queries(),
                   .keys = p.keys(),
                   .scale = p.scale} {
    const Tiling tiling(p);
    const auto module = jit::load(source_for(p, tiling,
                                             fused_                   ? "repair"
                                             : pass_ == Pass::forward ? "forward"
                                                                      : "backward"),
                                  target);
    const jit::Grid over_queries = tiling.grid(p.batch() * p.heads(), p.queries());
    if (fused_) {
      kernels_ = {{module->kernel("attention_repair"),
                   {p.batch() * p.key_heads(), Tiling::threads, tiling.shared_bytes}}};
    } else if (pass_ == Pass::forward) {
      kernels_ = {{module->kernel("attention"), over_queries}};
    } else {
      kernels_ = {{module->kernel("attention_d_queries"), over_queries},
                  {module->kernel("attention_d_keys"), tiling.grid(p.batch() * p.key_heads(), p.keys())}};
    }
  }

  void enqueue(const Addresses& at) const override {
    if (fused_) fused_->enqueue(at);
    Arguments a = arguments_;
    if (pass_ == Pass::forward) {
      bind(at.inputs, {&a.q, &a.k, &a.v, is_cached_ ? &a.position : &a.mask});
      bind(at.outputs, {&a.out, &a.log_sum_exp});
    } else {
      bind(at.inputs, {&a.q, &a.k, &a.v, &a.out, &a.log_sum_exp, &a.d_out, &a.mask});
      bind(at.outputs, {&a.d_q, &a.d_k, &a.d_v, &a.d_mask});
      a.notes.data = at.workspace;
    }
    for (const auto& [kernel, grid] : kernels_) {
      if (grid.blocks > 0) kernel->launch(grid, at.stream, a);
    }
  }

  std::string_view implementation() const override { return fused_ ? "cuDNN" : "general kernel"; }
  bool wants_tuning() const override { return fused_ && fused_->wants_tuning(); }
  void tune(const Addresses& at) override {
    if (fused_) fused_->tune(at);
  }

 private:
  std::unique_ptr<Launch> fused_;
  Pass pass_;
  bool is_cached_;
  Arguments arguments_;
  std::vector<std::pair<std::shared_ptr<const jit::Kernel>, jit::Grid>> kernels_;
};

}  // namespace

int64_t tiled_workspace(const Problem& problem) {
  return problem.pass == Pass::forward ? 0 : checked_mul(2, problem.log_sum_exp.nbytes());
}

double tiled_instructions_per_flop(const Problem& problem) {
  const auto padding = [](int64_t rows) {
    return static_cast<double>(round_up(rows, 64)) / static_cast<double>(std::max<int64_t>(rows, 1));
  };
  // Only 16-bit operands go to tensor cores, and large heads leave room for fewer blocks.
  const double forward = itemsize(problem.dtype()) > 2 ? 1.3 : problem.key_size() > 64 ? 0.46 : 0.28;
  return forward * (problem.pass == Pass::forward ? 1 : 1.5) * padding(problem.queries()) *
         padding(problem.keys());
}

std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target) {
  return std::make_unique<TiledLaunch>(problem, target);
}

std::unique_ptr<Launch> with_repair(std::unique_ptr<Launch> fused, const Problem& problem,
                                    const Target& target) {
  if (problem.pass == Pass::forward) return fused;
  return std::make_unique<TiledLaunch>(problem, target, std::move(fused));
}

}  // namespace snug::attend
