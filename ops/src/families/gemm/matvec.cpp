// Which products are a Matvec, and which loops one takes.

#include "gemm/matvec.h"

#include <snug/views.h>

#include <algorithm>
#include <bit>

#include "gemm/gemm_op.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using loop::Fused;

// Other kernels suit a smaller matrix, or one with a few very long rows.
constexpr int64_t shortest_side = 32;
constexpr int64_t largest_k = 1 << 17;
constexpr int64_t most_parts = 2;
constexpr int64_t most_staged_bytes = 32_KiB;

bool has_vector_rows(const Tensor& t) {
  const int64_t item = itemsize(t.dtype());
  return t.strides()[1] == 1 && (t.alignment() | t.strides()[0] * item | t.shape(1) * item) % 16 == 0;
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

/// Takes the matrix and the vectors, and gives sums in f32, as (vectors, parts * outputs).
class MatvecOp final : public loop::HeavyOp {
 public:
  std::string name() const override { return "matmul"; }
  std::string cache_key() const override { return "matvec"; }
  void reference(const Operands& host) const override { GemmOp({}, {}).reference(as_gemm(host)); }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_fused({{operands}}, target);
  }
  std::unique_ptr<Launch> prepare_fused(const Fused& fused, const Target& target) const override {
    return prepare_matvec(Matvec(fused), target);
  }

  std::optional<Node> lower(Fused fused) const override {
    if (fused.prologue && (fused.prologue->operand != 1 || !takes_prologue(Matvec(fused)))) return {};
    Tensor& matrix = fused.core.inputs[0];
    if (fused.slices != matrix.shape(0)) {
      if (fused.slices > most_parts || matrix.shape(0) > 1) return {};
      matrix = unflatten(squeeze(matrix, 0), 0, {fused.slices, -1});
    }
    return fused.to_node();
  }
  bool takes_merged_loops() const override { return true; }

  /// The second is the same outputs of each part.
  std::vector<ParallelAxis> parallel_axes(const Operands& /*operands*/) const override {
    return {{{ParallelAxis::whole, 0}, {0}}, {{1, ParallelAxis::whole}, {1}}};
  }

  double relative_error(const Operands& operands) const override {
    return GemmOp({}, {}).relative_error(as_gemm(operands));
  }
  double reference_cost(const Operands& operands) const override {
    return static_cast<double>(operands.inputs[0].size()) * static_cast<double>(operands.inputs[1].shape(0));
  }
  double flops(const Operands& operands) const override { return 2 * reference_cost(operands); }
  KernelEstimate kernel_estimate(const Operands& operands) const override {
    const bool is_one_vector = operands.inputs[1].shape(0) == 1;
    return {.implementation = "matvec kernel",
            .memory_efficiency = is_one_vector ? 1 : 0.7,
            .flop_efficiency = 0.4,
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
  if (!problem.batch.empty() || !is_floating(dtype) || (!is_bytes && problem[of_matrix].dtype != dtype) ||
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

int64_t Matvec::group() const {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(count(), largest_group)));
}

bool Matvec::is_staged() const { return group() * k() * itemsize(dtype()) <= most_staged_bytes; }

}  // namespace snug::gemm
