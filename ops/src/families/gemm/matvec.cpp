// Which products are a Matvec, and which loops one takes.

#include "gemm/matvec.h"

#include <snug/views.h>

#include <algorithm>
#include <bit>

#include "core/dtype_kinds.h"
#include "gemm/gemm_op.h"
#include "gemm/reference.h"
#include "jit/warpgroups.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using loop::Fused;

// Other kernels suit a smaller matrix, or one with a few very long rows.
constexpr int64_t shortest_side = 32;
constexpr int64_t largest_k = 1 << 17;
constexpr int64_t most_parts = 2;
constexpr int64_t most_staged_bytes = 32_KiB;

bool has_vector_rows(const Tensor& t, int64_t word = 16) {
  const int64_t item = itemsize(t.dtype());
  return t.strides()[1] == 1 && (t.alignment() | t.strides()[0] * item | t.shape(1) * item) % word == 0;
}

/// Whether every block can afford to compute the vectors.
bool takes_prologue(const Matvec& matvec) {
  // Beyond this many instructions in a block, a launch of its own takes less time.
  constexpr int64_t most_work = 1 << 19;
  const loop::Loop& loop = matvec.before.loop;
  const int64_t work = std::ssize(loop.program.code) + loop.program.cost();
  return matvec.is_staged() && matvec.count() <= Matvec::largest_group && !loop.reduced[0] &&
         matvec.count() * matvec.k() * work <= most_work;
}

/// Takes the matrix, the vectors and the scales of q4, and gives sums in f32, as (vectors, parts * outputs).
class MatvecOp final : public loop::HeavyOp {
 public:
  std::string name() const override { return "matmul"; }
  std::string cache_key() const override { return "matvec"; }
  void reference(const Operands& host) const override {
    if (host.inputs.size() > 2) return reference::q4_matvec(host);
    GemmOp({}, {}).reference(as_gemm(host));
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_fused({{operands}}, target);
  }
  std::unique_ptr<Launch> prepare_fused(const Fused& fused, const Target& target) const override {
    return prepare_matvec(Matvec(fused), target);
  }

  std::optional<Node> lower(Fused fused) const override {
    if (fused.prologue && (fused.prologue->operand != 1 || !takes_prologue(Matvec(fused)))) return {};
    std::vector<Tensor>& inputs = fused.core.inputs;
    if (fused.slices != inputs[0].shape(0)) {
      if (fused.slices > most_parts || inputs[0].shape(0) > 1) return {};
      for (size_t i = 0; i < inputs.size(); i += 2)
        inputs[i] = unflatten(squeeze(inputs[i], 0), 0, {fused.slices, -1});
    }
    return fused.to_node();
  }
  bool takes_merged_loops() const override { return true; }

  /// The second is the same outputs of each part.
  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    constexpr int64_t whole = ParallelAxis::whole;
    if (operands.inputs.size() > 2) return {{{whole, 0, whole}, {0}}, {{1, whole, 1}, {1}}};
    return {{{whole, 0}, {0}}, {{1, whole}, {1}}};
  }

  double relative_error(const Operands& operands) const override {
    return product_error(operands.inputs[1].dtype(), f32, operands.inputs[1].shape(1), false);
  }
  double reference_cost(const Operands& operands) const override {
    return static_cast<double>(operands.outputs[0].size()) * static_cast<double>(operands.inputs[1].shape(1));
  }
  double flops(const Operands& operands) const override { return 2 * reference_cost(operands); }
  KernelEstimate kernel_estimate(const Operands& operands) const override {
    const Fused alone{{operands}};
    const Matvec matvec(alone);
    const Matvec::Kernel kernel = matvec.kernel({.sm = 90});
    const bool is_wide = kernel == Matvec::Kernel::wide_tiles;
    return {.implementation = is_wide                            ? "quantised tile kernel"
                              : kernel == Matvec::Kernel::strips ? "strip kernel"
                                                                 : "matvec kernel",
            .memory_efficiency = matvec.count() == 1                ? 1
                                 : kernel == Matvec::Kernel::strips ? 0.95
                                                                    : 0.7,
            .flop_efficiency = is_wide ? 0.8 : 0.4,
            .launches = 1.5};
  }

 private:
  /// With the parts as the batch.
  static Operands as_gemm(const Operands& operands) {
    const Tensor& matrix = operands.inputs[0];
    const Tensor& vectors = operands.inputs[1];
    const int64_t parts = matrix.shape(0);
    return {{broadcast_to(vectors, {parts, vectors.shape(0), vectors.shape(1)}), transpose(matrix)},
            {transpose(unflatten(operands.outputs[0], 1, {parts, -1}), 0, 1)}};
  }
};

}  // namespace

std::optional<Node> as_matvec(const Problem& problem, const Operands& operands, bool accumulates) {
  const bool is_left =
      problem.m.size >= problem.n.size ? problem[right].dtype != i8 : problem[left].dtype == i8;
  const Role of_matrix = is_left ? left : right;
  const Role of_vectors = is_left ? right : left;
  const Axis& outputs = is_left ? problem.m : problem.n;
  const Axis& count = is_left ? problem.n : problem.m;
  const DType dtype = problem[of_vectors].dtype;
  const bool is_bytes = problem[of_matrix].dtype == i8;
  // cuBLASLt is faster for more vectors, but cannot read bytes.
  const int64_t most_vectors = is_bytes && itemsize(dtype) == 2 ? INT32_MAX : Matvec::largest_group;
  if (!problem.batch.empty() || !is_floating(dtype) || detail::is_fp8(dtype) ||
      (!is_bytes && problem[of_matrix].dtype != dtype) ||
      accumulator_dtype(dtype, dtype, problem[result].dtype) != f32 || count.size > most_vectors ||
      std::min(outputs.size, problem.k.size) < shortest_side || outputs.size > INT32_MAX / 2 ||
      problem.k.size > largest_k) {
    return {};
  }

  const auto view = [&](Role role, const Axis& rows, const Axis& columns) {
    const Tensor& t = (role == result ? operands.outputs : operands.inputs)[problem[role].index];
    return t.with_layout({{rows.size, columns.size},
                          {rows.size > 1 ? rows.stride[role] : 0, columns.stride[role]},
                          t.layout().offset});
  };
  const Tensor matrix = view(of_matrix, outputs, problem.k);
  const Tensor x = view(of_vectors, count, problem.k);
  const Tensor out = view(result, count, outputs);
  const Tensor sums = detail::placeholder(out.shape(), f32, out.device());
  const Fused fused{.core = {{{expand_dims(matrix, 0), x}, {sums}}, std::make_shared<MatvecOp>()},
                    .epilogue = {{0, loop::Loop::assignment(out, sums, accumulates)}}};
  const bool reads_any_vectors = count.size <= Matvec::largest_group && Matvec(fused).is_staged();
  if (!has_vector_rows(matrix) || !(reads_any_vectors || has_vector_rows(x))) return {};
  return fused.to_node();
}

std::optional<Node> as_q4_matvec(const Tensor& out, const Tensor& x, const Tensor& values,
                                 const Tensor& scales) {
  const int64_t most_vectors = x.dtype() == f32 ? Matvec::largest_group : INT32_MAX;
  if (compute_dtype(x.dtype()) != f32 || x.shape(0) > most_vectors || values.shape(0) > INT32_MAX / 2 ||
      x.shape(1) > largest_k || !has_vector_rows(values) || !has_vector_rows(scales, 4)) {
    return {};
  }
  const Tensor sums = detail::placeholder(out.shape(), f32, out.device());
  const Fused fused{
      .core = {{{expand_dims(values, 0), has_vector_rows(x) ? x : clone(x), expand_dims(scales, 0)}, {sums}},
               std::make_shared<MatvecOp>()},
      .epilogue = {{0, loop::Loop::assignment(out, sums)}}};
  return fused.to_node();
}

Matvec::Kernel Matvec::kernel(const GpuInfo& gpu) const {
  if (!runs_on_tensor_cores(gpu)) return is_q4() ? Kernel::strips : Kernel::matvec;
  // With fewer vectors the matrix's bytes set the time, and tiles of many rows leave much of the card idle.
  const int64_t most_streamed = jit::has_warpgroups(gpu) ? 16 : is_q4() ? 64 : INT64_MAX;
  if (count() > most_streamed) return Kernel::wide_tiles;
  if (is_q4()) return Kernel::strips;
  if (count() > largest_group) return Kernel::byte_tiles;
  // The other would wait for as many bytes of the vectors, from L2, as it reads of the matrix.
  return count() > 1 && !is_staged() ? Kernel::strips : Kernel::matvec;
}

int64_t Matvec::group() const {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(count(), largest_group)));
}

bool Matvec::is_staged() const { return group() * k() * itemsize(dtype()) <= most_staged_bytes; }

}  // namespace snug::gemm
