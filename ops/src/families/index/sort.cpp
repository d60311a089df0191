// The one op is argsort. Values are gathered by their sorted positions, which fuses with what reads them and
// gives the gradient.

#include <snug/index.h>
#include <snug/sort.h>
#include <snug/views.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/tracer.h"
#include "index/kernels/runs.cuh"
#include "index/reference.h"
#include "jit/module.h"
#include "lines.h"

namespace snug {
namespace {

using indexing::Runs;

constexpr int merge_threads = 256;

/// The passes of a sort, and the memory between them.
struct Passes {
  explicit Passes(const Operands& operands) {
    const Tensor& in = operands.inputs[0];
    const Tensor& out = operands.outputs[0];
    length = in.shape(-1);
    lines = in.size() / length;
    run = std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(length)), 2, 2048);
    key_bits = 8 * itemsize(in.dtype());
    const int64_t bits = key_bits + static_cast<int64_t>(std::bit_width<uint64_t>(length));
    entry_bytes = bits <= 32 ? 4 : bits <= 64 ? 8 : 16;

    const auto runs_of = [&](int64_t span) {
      const int64_t size = std::min(span, out.shape(-1));
      return Runs{ceil_div(length, span), size, length / span * size + std::min(length % span, size)};
    };
    after = {runs_of(run)};
    // Few entries wait on launches, and many on the searches, of which a wide merge has more.
    ways = entries(0) <= 1 << 18 ? 8 : 2;
    for (int64_t span = run; span < length;) after.push_back(runs_of(span = checked_mul(span, ways)));
    borrows_output = entry_bytes <= 8 && out.size() == in.size() && out.layout().is_dense() &&
                     out.layout().lowest() == out.layout().offset;
  }

  int64_t entries(size_t pass) const { return lines * after[pass].per_line; }
  int64_t tile() const { return std::max<int64_t>(run, 512); }

  /// Passes take turns at two arrays. The last pass reads array 0, so the output can serve as array 1.
  size_t array_of(size_t pass) const { return (after.size() - pass) % 2; }
  int64_t bytes_of(size_t array) const {
    const size_t first_use = array_of(0) == array ? 0 : 1;
    if (first_use + 1 >= after.size() || (array == 1 && borrows_output)) return 0;
    return round_up(checked_mul(entries(first_use), entry_bytes), 16);
  }

  int64_t length, lines;
  /// The entries of a line that one block sorts.
  int64_t run;
  int64_t key_bits, entry_bytes;
  int64_t ways;
  bool borrows_output;
  std::vector<Runs> after;
};

/// The parameter `P` of the template in argsort.cuh.
std::string describe(const Passes& passes, const Tensor& in, const Tensor& out, bool descending) {
  const std::string entry =
      passes.entry_bytes == 16 ? "WideEntry"
                               : fmt::format("PackedEntry<u{}, {}>", 8 * passes.entry_bytes, passes.key_bits);
  // With room for what a search adds to a position before it compares.
  const DType integer = in.size() < INT32_MAX / 16 ? i32 : i64;
  return fmt::format(R"(struct Problem {{
  using In = {};
  using Entry = {};
  using Integer = {};
  static constexpr i64 lines = {}, length = {}, in_stride = {}, out_stride = {};
  static constexpr int run = {}, tile = {}, ways = {};
  static constexpr bool descending = {};
  static DEVICE i64 in_start([[maybe_unused]] u64 line) {{ return {}; }}
  static DEVICE i64 out_start([[maybe_unused]] u64 line) {{ return {}; }}
}};
)",
                     in.dtype(), entry, integer, passes.lines, passes.length, in.strides().back(),
                     out.strides().back(), passes.run, passes.tile(), passes.ways, descending,
                     detail::line_start_expression(in.layout()), detail::line_start_expression(out.layout()));
}

constexpr std::string_view sort_kernel = R"(
extern "C" __global__ void __launch_bounds__(Problem::tile / 2) sort_runs(Argsort<Problem> s) {
  await_inputs();
  s.sort_runs();
}
)";

constexpr std::string_view merge_kernel = R"(
extern "C" __global__ void sort_merge(Argsort<Problem> s) {
  await_inputs();
  s.merge();
}
)";

/// Mirrors the members of Argsort.
struct Arguments {
  void *in, *out, *from, *to;
  Runs before, after;
};

std::unique_ptr<Launch> prepare_argsort(const Operands& operands, bool descending, const Target& target) {
  const Passes passes(operands);
  const bool merges = passes.after.size() > 1;
  std::string source =
      "#include \"index/kernels/argsort.cuh\"\n" +
      describe(passes, operands.inputs[0], operands.outputs[0], descending).append(sort_kernel);
  if (merges) source += merge_kernel;
  const auto module = jit::load(source, target);
  const auto sort_runs = module->kernel("sort_runs");
  const auto merge = merges ? module->kernel("sort_merge") : nullptr;

  return jit::make_launch([=](const Addresses& at) {
    const std::array<void*, 2> arrays = {
        at.workspace,
        passes.borrows_output ? at.outputs[0] : static_cast<std::byte*>(at.workspace) + passes.bytes_of(0)};
    Arguments arguments{at.inputs[0], at.outputs[0],  nullptr, arrays.at(passes.array_of(0)),
                        {},           passes.after[0]};
    const int64_t tiles = ceil_div(passes.lines * arguments.after.count, passes.tile() / passes.run);
    sort_runs->launch({.blocks = tiles, .threads = static_cast<int>(passes.tile() / 2)}, at.stream,
                      arguments);
    for (size_t pass = 1; pass < passes.after.size(); ++pass) {
      arguments.from = std::exchange(arguments.to, arrays.at(passes.array_of(pass)));
      arguments.before = std::exchange(arguments.after, passes.after[pass]);
      merge->launch({.blocks = ceil_div(passes.entries(pass - 1), merge_threads), .threads = merge_threads},
                    at.stream, arguments);
    }
  });
}

/// Its i64 output may be shorter than its input along the last axis, and then gets the first positions.
class ArgsortOp final : public detail::LinewiseOp {
 public:
  explicit ArgsortOp(bool descending) : descending_(descending) {}

  std::string name() const override { return "argsort"; }
  std::string cache_key() const override { return fmt::format("argsort {}", descending_); }

  void reference(const Operands& host) const override {
    reference::argsort(host.inputs[0], host.outputs[0], descending_);
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& /*limits*/) const override {
    const Passes passes(operands);
    return checked_add(passes.bytes_of(0), passes.bytes_of(1));
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_argsort(operands, descending_, target);
  }

  KernelEstimate kernel_estimate(const Operands& operands) const override {
    const Passes passes(operands);
    // For an entry: a compare and exchange in each stage of a bitonic sort, and a search for each run in a
    // merge.
    const double levels = std::log2(passes.run);
    double instructions = 9 * levels * levels * static_cast<double>(operands.inputs[0].size());
    for (size_t pass = 0; pass + 1 < passes.after.size(); ++pass)
      instructions += 550 * static_cast<double>((passes.ways - 1) * passes.entries(pass));
    return {.implementation = "merge sort",
            .instructions = instructions,
            .launches = 3 * static_cast<double>(passes.after.size())};
  }

  double reference_cost(const Operands& operands) const override {
    return Op::reference_cost(operands) *
           static_cast<double>(std::bit_width<uint64_t>(operands.inputs[0].shape(-1)));
  }

 private:
  bool descending_;
};

Tensor first_positions(std::string_view name, const Tensor& t, int64_t axis, bool descending,
                       std::optional<int64_t> count = {}) {
  axis = normalize_axis(axis, t.ndim(), name);
  if (t.dtype() == c64) throw TypeError(fmt::format("{}: c64 has no order", name));
  Shape shape = t.shape();
  if (count && (*count < 0 || *count > shape[axis])) {
    throw ShapeError(fmt::format("{}: cannot take {} elements along axis {} of {}", name, *count, axis,
                                 format_shape(shape)));
  }
  shape[axis] = count.value_or(shape[axis]);
  const auto forward = [&] {
    Tensor indices = empty(shape, i64, t.device());
    run(std::make_shared<ArgsortOp>(descending), {moveaxis(t, axis, -1)}, {moveaxis(indices, axis, -1)});
    return indices;
  };
  return detail::differentiable({}, forward, [](const Backward&) { return std::vector<Tensor>{}; });
}

}  // namespace

Tensor argsort(const Arg& t, int64_t axis, bool descending) {
  return first_positions("argsort", t, axis, descending);
}

Tensor sort(const Arg& t, int64_t axis, bool descending) {
  return take_along_axis(t, first_positions("sort", t, axis, descending), axis);
}

std::pair<Tensor, Tensor> top_k(const Arg& t, int64_t k, int64_t axis, bool largest) {
  const Tensor indices = first_positions("top_k", t, axis, largest, k);
  return {take_along_axis(t, indices, axis), indices};
}

}  // namespace snug
