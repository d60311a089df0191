#include "index/scatter_op.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/index_fault.h"
#include "codegen/expression.h"
#include "index/reference.h"
#include "jit/module.h"

namespace snug::indexing {
namespace {

constexpr int threads = 256;

std::string name_of(Scatter kind) { return kind == Scatter::put ? "index_put" : "scatter_add"; }

int64_t bit_ceil(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

/// The sizes of a scatter, and what they make of its workspace: two arrays of entries, then the chunks' sums.
struct Sizes {
  Sizes(Scatter given, const Operands& operands)
      : kind(given),
        count(operands.inputs[0].size()),
        bound(operands.outputs[0].shape(0)),
        width(operands.outputs[0].size() / bound),
        dtype(operands.outputs[0].dtype()) {}

  Scatter kind;
  int64_t count;  ///< Of indices.
  int64_t bound;
  int64_t width;  ///< The elements of a slice.
  DType dtype;

  bool sorts() const { return kind != Scatter::add_atomically && count > 1; }
  DType entry_integer() const { return std::max(count, bound) < INT32_MAX ? i32 : i64; }
  /// The entries that one block sorts.
  int64_t run() const { return std::min<int64_t>(bit_ceil(count), 2048); }
  /// Near the square root, which makes the longest chain of additions shortest.
  int64_t chunk() const { return std::max<int64_t>(bit_ceil(std::llround(std::sqrt(count))), 32); }
  int64_t chunks() const { return kind == Scatter::add_in_order ? count / chunk() : 0; }

  int64_t entries_bytes() const {
    return sorts() ? round_up(checked_mul(count, 2 * itemsize(entry_integer())), 16) : 0;
  }
  int64_t sums_offset() const { return checked_mul(entries_bytes(), count > run() ? 2 : 1); }
  int64_t workspace() const {
    return checked_add(sums_offset(),
                       chunks() * width * itemsize(is_inexact(dtype) ? compute_dtype(dtype) : i64));
  }
};

/// The parameter `P` of the template in scatter.cuh.
std::string describe(const Sizes& sizes, const Operands& operands) {
  const Tensor& indices = operands.inputs[0];
  const Tensor& values = operands.inputs[1];
  const Tensor& target = operands.outputs[0];

  // A slice's elements are numbered in the order of the target's memory.
  Shape slice_shape;
  Strides target_strides;
  Strides value_strides;
  for (const int64_t axis : target.layout().axes_by_stride()) {
    if (axis == 0 || target.shape(axis) == 1) continue;
    slice_shape.push_back(target.shape(axis));
    target_strides.push_back(target.strides()[axis]);
    value_strides.push_back(values.strides()[indices.ndim() + axis - 1]);
  }
  const int64_t slice_stride = target.strides()[0];
  const bool slices_are_nearer =
      !slice_shape.empty() && std::abs(slice_stride) < std::abs(target_strides.back());

  const auto function = [](std::string_view name, const Shape& shape, const Strides& strides) {
    return fmt::format("  static DEVICE i64 {}([[maybe_unused]] u64 i) {{ return {}; }}\n", name,
                       codegen::offset_expression(shape, strides, "i"));
  };
  return fmt::format(R"(struct Problem {{
  using Index = {};
  using Value = {};
  using Element = {};
  using Sum = {};
  using Integer = {};
  static constexpr i64 count = {}, bound = {}, width = {}, slice_stride = {}, chunk = {};
  static constexpr int run = {}, op = {};
  static constexpr bool slices_are_nearer = {};
{}{}{}{}}};
)",
                     indices.dtype(), values.dtype(), sizes.dtype,
                     is_inexact(sizes.dtype) ? to_string(compute_dtype(sizes.dtype)) : "u64",
                     sizes.entry_integer(), sizes.count, sizes.bound, sizes.width, slice_stride,
                     sizes.chunk(), sizes.run(), detail::index_fault_id(name_of(sizes.kind)),
                     slices_are_nearer, function("index_offset", indices.shape(), indices.strides()),
                     function("value_start", indices.shape(), values.strides()),
                     function("value_offset", slice_shape, value_strides),
                     function("target_offset", slice_shape, target_strides));
}

/// A kernel that calls a method of Scatter.
std::string kernel_calling(std::string_view method) {
  return fmt::format(
      "extern \"C\" __global__ void scatter_{0}(Scatter<Problem> s) {{ await_inputs(); s.{0}(); }}\n",
      method);
}

constexpr std::string_view merge_kernel = R"(extern "C" __global__ void scatter_merge(
    const Entry<Problem::Integer>* from, Entry<Problem::Integer>* to, i64 run) {
  await_inputs();
  merge_runs<Problem::count>(from, to, run);
}
)";

/// Mirrors the members of Scatter.
struct Arguments {
  void *indices, *values, *target, *sorted, *chunk_sums, *fault;
};

jit::Grid grid_for(int64_t items) { return {.blocks = ceil_div(items, threads), .threads = threads}; }

std::unique_ptr<Launch> prepare_scatter(Scatter kind, const Operands& operands, const Target& target) {
  const Sizes sizes(kind, operands);
  constexpr std::array methods = {"put", "add_atomically", "add_in_order"};
  const std::string method = methods.at(static_cast<size_t>(kind));
  const bool merges = sizes.sorts() && sizes.count > sizes.run();

  std::string source =
      "#include \"index/kernels/scatter.cuh\"\n" + describe(sizes, operands) + kernel_calling(method);
  if (sizes.sorts()) source += kernel_calling("sort");
  if (merges) source += merge_kernel;
  if (sizes.chunks() > 0) source += kernel_calling("sum_chunks");

  const auto module = jit::load(source, target);
  const auto write = module->kernel("scatter_" + method);
  const auto sort = sizes.sorts() ? module->kernel("scatter_sort") : nullptr;
  const auto merge = merges ? module->kernel("scatter_merge") : nullptr;
  const auto sum_chunks = sizes.chunks() > 0 ? module->kernel("scatter_sum_chunks") : nullptr;

  return jit::make_launch([=, fault = jit::index_fault_address(target)](const Addresses& at) {
    auto* const workspace = static_cast<std::byte*>(at.workspace);
    Arguments arguments{at.inputs[0], at.inputs[1], at.outputs[0], workspace, workspace + sizes.sums_offset(),
                        fault};
    if (sort) {
      const auto pairs = static_cast<int>(sizes.run() / 2);
      sort->launch({.blocks = ceil_div(sizes.count, sizes.run()), .threads = pairs}, at.stream, arguments);
      void* spare = workspace + sizes.entries_bytes();
      for (int64_t run = sizes.run(); run < sizes.count; run *= 2) {
        merge->launch(grid_for(sizes.count), at.stream, arguments.sorted, spare, run);
        std::swap(arguments.sorted, spare);
      }
    }
    if (sum_chunks) sum_chunks->launch(grid_for(sizes.chunks() * sizes.width), at.stream, arguments);
    write->launch(grid_for(sizes.count * sizes.width), at.stream, arguments);
  });
}

class ScatterOp final : public Op {
 public:
  explicit ScatterOp(Scatter kind) : kind_(kind) {}

  std::string name() const override { return name_of(kind_); }
  std::string cache_key() const override { return fmt::format("scatter {}", static_cast<int>(kind_)); }

  void reference(const Operands& host) const override {
    reference::scatter(host.outputs[0], host.inputs[0], host.inputs[1], kind_ != Scatter::put, name());
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& /*limits*/) const override {
    return Sizes(kind_, operands).workspace();
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_scatter(kind_, operands, target);
  }

  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    std::vector<ParallelAxis> axes;
    for (int64_t axis = 1; axis < operands.outputs[0].ndim(); ++axis) {
      axes.push_back({{ParallelAxis::whole, operands.inputs[0].ndim() + axis - 1, axis}, {axis}});
    }
    return axes;
  }

  bool takes_any_strides() const override { return true; }

  KernelEstimate kernel_estimate(const Operands& operands) const override {
    const Tensor& values = operands.inputs[1];
    const int64_t touched = std::min(values.size(), operands.outputs[0].size()) * itemsize(values.dtype());
    return {.implementation = "scatter kernel",
            .memory_efficiency = 0.2,
            .launches = 4,
            .traffic = operands.inputs[0].nbytes() + values.nbytes() + 2 * touched};
  }

  /// Every tile adds to the target as it is, so a 16-bit one would be rounded once for each.
  std::vector<ParallelAxis> summed_axes(const Operands& operands) const override {
    const DType dtype = operands.outputs[0].dtype();
    if (kind_ == Scatter::put || dtype != compute_dtype(dtype)) return {};
    std::vector<ParallelAxis> axes;
    axes.reserve(operands.inputs[0].ndim());
    for (int64_t axis = 0; axis < operands.inputs[0].ndim(); ++axis)
      axes.push_back({{axis, axis, ParallelAxis::whole}, {ParallelAxis::whole}});
    return axes;
  }
  /// It adds to what is there in any case.
  Node add_tile(const Node& tile, bool /*is_first*/) const override { return tile; }

  double relative_error(const Operands& operands) const override {
    if (kind_ == Scatter::put) return 0;
    // All the indices may name one slice, and the roundings then add up as a random walk does.
    const auto terms = static_cast<double>(operands.inputs[0].size());
    return epsilon(compute_dtype(operands.outputs[0].dtype())) * (16 + 2 * std::sqrt(terms));
  }

 private:
  Scatter kind_;
};

}  // namespace

std::shared_ptr<const Op> scatter_op(Scatter kind) { return std::make_shared<ScatterOp>(kind); }

}  // namespace snug::indexing
