#include "conv/generated.h"

#include <algorithm>

#include "jit/module.h"
#include "jit/named_launch.h"
#include "vision/memory_order.h"

namespace snug::conv {
namespace {

/// Which kernel does a problem, and with how many blocks.
struct Scheme {
  std::string source;  ///< Its own constants, and the line that includes it.
  int threads = 0;
  /// For each part of the weights' sums.
  int64_t blocks = 0;
  /// The most parts that would each have enough to do.
  int64_t useful_parts = 1;
};

/// Of the operand whose accesses matter most.
bool is_channels_last(const Problem& p) { return vision::has_channels_last(p.pass == Pass::x ? p.x : p.y); }

Scheme depthwise_scheme(const Problem& p) {
  constexpr int threads = 256;
  constexpr int64_t run = 8;
  const int64_t block_outputs = is_channels_last(p) ? 32 : 1;
  const Tensor& target = p.pass == Pass::x ? p.x : p.y;
  const int64_t runs = target.shape(0) * target.shape(2) * ceil_div(target.shape(3), run);

  Scheme scheme{fmt::format("constexpr int threads = {}, run = {}, block_outputs = {};\n"
                            "#include \"conv/depthwise.cu\"\n",
                            threads, run, block_outputs),
                threads, ceil_div(runs * target.shape(1), threads)};
  if (p.pass == Pass::w) {
    scheme.blocks = ceil_div(p.w.shape(0), block_outputs) * p.w.shape(2);
    scheme.useful_parts = runs / (threads / block_outputs) / 8;
  }
  return scheme;
}

Scheme product_scheme(const Problem& p) {
  constexpr int64_t tile_rows = 64;
  constexpr int64_t tile_k = 32;
  const int64_t columns = p.pass == Pass::x ? p.w.shape(1) : p.w.shape(0) / p.groups();
  const int64_t rows = p.result().size() / p.groups() / columns;
  const int64_t tile_columns = std::min<int64_t>(round_up(columns, 16), 64);
  return {fmt::format("constexpr int tile_rows = {}, tile_columns = {}, tile_k = {};\n"
                      "#include \"conv/product.cu\"\n",
                      tile_rows, tile_columns, tile_k),
          2 * tile_rows, p.groups() * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns),
          p.pass == Pass::w ? p.k() / tile_k / 8 : 1};
}

Scheme scheme_for(const Problem& p) {
  return is_depthwise(p.w.shape(), p.x.shape(1)) ? depthwise_scheme(p) : product_scheme(p);
}

int64_t bytes_of_part(const Problem& p) { return p.w.size() * itemsize(compute_dtype(p.dtype())); }

int64_t part_count(const Problem& p, const Scheme& scheme, int64_t workspace) {
  constexpr int64_t blocks_to_fill_any_gpu = 2048;
  const int64_t wanted = std::min(scheme.useful_parts, ceil_div(blocks_to_fill_any_gpu, scheme.blocks));
  return std::max<int64_t>(std::min(wanted, workspace / bytes_of_part(p)), 1);
}

/// Whether 32 bits hold every offset, count and padded position, with room for a tile beyond the end.
bool fits_32_bits(const Problem& p) {
  constexpr int64_t limit = int64_t{1} << 30;
  for (const Tensor& t : {p.x, p.w, p.y}) {
    if (t.size() >= limit || t.layout().span() > limit) return false;
  }
  const auto is_small = [](const Window& w) {
    return std::max({w.stride, w.dilation, w.padding_before, w.padding_after}) < (1 << 20);
  };
  return std::ranges::all_of(p.windows, is_small);
}

std::string images_type(const Tensor& t) {
  std::string arguments;
  for (const int64_t size : t.shape()) arguments += fmt::format("{}, ", size);
  for (int64_t axis = 0; axis < 4; ++axis) {
    arguments += fmt::format("{}, ", t.shape(axis) == 1 ? 0 : t.strides()[axis]);
  }
  return fmt::format("Images<Index, {}{}>", arguments,
                     std::min<int64_t>(t.alignment(), 16) / itemsize(t.dtype()));
}

std::string window_type(const Problem& p, int axis) {
  const Window& window = p.windows[axis];
  return fmt::format("Window<Index, {}, {}, {}, {}, {}>", p.x.shape(2 + axis), p.y.shape(2 + axis),
                     window.stride, window.dilation, window.padding_before);
}

std::string source_for(const Problem& p, const Scheme& scheme, int64_t parts) {
  return fmt::format(
      "#include \"conv/operands.cuh\"\n"
      "using T = {};\nusing Index = {};\nusing X = {};\nusing W = {};\nusing Y = {};\n"
      "using Down = {};\nusing Across = {};\n"
      "constexpr Pass pass = Pass({});\nconstexpr bool channels_last = {};\nconstexpr Index parts = {};\n{}",
      p.dtype(), fits_32_bits(p) ? i32 : i64, images_type(p.x), images_type(p.w), images_type(p.y),
      window_type(p, 0), window_type(p, 1), static_cast<int>(p.pass), is_channels_last(p), parts,
      scheme.source);
}

class GeneratedLaunch final : public jit::NamedLaunch {
 public:
  GeneratedLaunch(const Problem& problem, const Target& target)
      : pass_(problem.pass), is_depthwise_(is_depthwise(problem.w.shape(), problem.x.shape(1))) {
    const Scheme scheme = scheme_for(problem);
    const int64_t parts = part_count(problem, scheme, target.workspace);
    const auto module = jit::load(source_for(problem, scheme, parts), target);
    convolve_ = module->kernel("convolve");
    grid_ = {scheme.blocks * parts, scheme.threads};
    if (parts == 1) return;
    add_parts_ = module->kernel("add_parts");
    weight_grid_.blocks = ceil_div(problem.w.size(), weight_grid_.threads);
  }

  void enqueue(const Addresses& at) const override {
    std::vector<void*> x_w_y = at.inputs;
    x_w_y.insert(x_w_y.begin() + static_cast<int>(pass_), at.outputs[0]);
    convolve_->launch(grid_, at.stream, x_w_y[0], x_w_y[1], x_w_y[2], at.workspace);
    if (add_parts_) add_parts_->launch(weight_grid_, at.stream, at.outputs[0], at.workspace);
  }

  std::string_view implementation() const override {
    return is_depthwise_ ? "depthwise kernel" : "general kernel";
  }

 private:
  Pass pass_;
  bool is_depthwise_;
  std::shared_ptr<const jit::Kernel> convolve_;
  std::shared_ptr<const jit::Kernel> add_parts_;
  jit::Grid grid_;
  jit::Grid weight_grid_;
};

}  // namespace

int64_t generated_workspace(const Problem& problem, int64_t limit) {
  const int64_t parts = part_count(problem, scheme_for(problem), limit);
  return parts == 1 ? 0 : parts * bytes_of_part(problem);
}

std::unique_ptr<Launch> prepare_generated(const Problem& problem, const Target& target) {
  return std::make_unique<GeneratedLaunch>(problem, target);
}

}  // namespace snug::conv
