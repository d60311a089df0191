#include "gemm/gemm_op.h"

#include <algorithm>

#include "gemm/blas_calls.h"
#include "gemm/reference.h"
#include "gemm/tiled.h"

namespace snug::gemm {

std::string GemmOp::cache_key() const {
  return fmt::format("gemm {} {} {}", static_cast<int>(settings_.activation), settings_.tf32,
                     settings_.deterministic);
}

void GemmOp::reference(const Operands& host) const { reference::matmul(host, settings_.activation); }

int64_t GemmOp::workspace(const Operands& operands, const WorkspaceLimits& limits) const {
  if (to_blas_calls(Problem(operands, settings_)).empty()) return 0;
  // Its use is to hold partial results when the sum is split among blocks, which pays only for long runs of
  // it.
  constexpr int64_t shortest_run = 32;
  constexpr int64_t most_runs = 64;
  constexpr int64_t granule = 256;
  const Tensor& out = operands.outputs[0];
  const int64_t runs = std::clamp(operands.inputs[0].shape(-1) / shortest_run, int64_t{1}, most_runs);
  const int64_t partial_bytes = runs * itemsize(compute_dtype(out.dtype()));
  return std::min(out.size(), limits.gemm / partial_bytes) * partial_bytes / granule * granule;
}

std::unique_ptr<Launch> GemmOp::prepare(const Operands& operands, const Target& target) const {
  const Problem problem(operands, settings_);
  if (const std::vector<BlasCalls> calls = to_blas_calls(problem); !calls.empty()) {
    if (std::unique_ptr<Launch> launch = prepare_cublaslt(calls, target)) return launch;
  }
  return prepare_tiled(problem, target);
}

std::vector<ParallelAxis> GemmOp::parallel_axes(const Operands& operands) const {
  const int64_t rank = operands.outputs[0].ndim();
  std::vector<ParallelAxis> axes;
  for (int64_t axis = 0; axis < rank; ++axis)
    axes.push_back({std::vector(operands.inputs.size(), axis), {axis}});
  axes[rank - 2].inputs[1] = ParallelAxis::whole;
  axes[rank - 1].inputs[0] = ParallelAxis::whole;
  return axes;
}

std::vector<ParallelAxis> GemmOp::summed_axes(const Operands& operands) const {
  const Tensor& out = operands.outputs[0];
  // cuBLASLt takes only addends of the dtype that it writes.
  const auto is_wide = [&](const Tensor& t) { return t.dtype() == compute_dtype(out.dtype()); };
  if (settings_.activation != Activation::none || out.dtype() == boolean ||
      !std::all_of(operands.inputs.begin() + 2, operands.inputs.end(), is_wide)) {
    return {};
  }
  ParallelAxis k{std::vector(operands.inputs.size(), ParallelAxis::whole), {ParallelAxis::whole}};
  k.inputs[0] = out.ndim() - 1;
  k.inputs[1] = out.ndim() - 2;
  return {k};
}

Node GemmOp::add_tile(const Node& tile, bool is_first) const {
  Node node = tile;
  if (!is_first) node.inputs = {tile.inputs[0], tile.inputs[1], tile.outputs[0]};
  return node;
}

double GemmOp::relative_error(const Operands& operands) const {
  const Tensor& a = operands.inputs[0];
  const DType out = operands.outputs[0].dtype();
  const DType accumulator = accumulator_dtype(a.dtype(), operands.inputs[1].dtype(), out);
  double error = product_error(a.dtype(), accumulator, a.shape(-1), settings_.tf32);
  // The GELU epilogue's tanh is about as good as f16.
  if (settings_.activation == Activation::gelu_tanh) error += epsilon(f16);
  // Some of the library's kernels round the product before they add to it.
  if (operands.inputs.size() > 2) error += epsilon(out);
  return error;
}

double GemmOp::reference_cost(const Operands& operands) const {
  return Problem(operands, settings_).multiply_adds();
}

KernelEstimate GemmOp::kernel_estimate(const Operands& operands) const {
  const Problem problem(operands, settings_);
  const double work = 2 * problem.multiply_adds();
  double calls = 0;
  for (const BlasCalls& alike : to_blas_calls(problem)) calls += static_cast<double>(alike.count());
  if (calls == 0)
    return {.implementation = "general kernel",
            .instructions = work * (is_inexact(problem[left].dtype) ? 0.7 : 1.1)};
  // A product of this many FLOP reaches half of the full rate, and the smallest ones a quarter.
  constexpr double half_full = 1e9;
  return {.implementation = "cuBLASLt",
          .flop_efficiency = (work + half_full / 2) / (work + 2 * half_full),
          .launches = 2 * calls,
          .tf32 = settings_.tf32};
}

}  // namespace snug::gemm
