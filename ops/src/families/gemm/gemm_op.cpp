#include "gemm/gemm_op.h"

#include <snug/views.h>

#include <algorithm>

#include "core/dtype_kinds.h"
#include "gemm/blas_calls.h"
#include "gemm/reference.h"
#include "gemm/rivals.h"
#include "gemm/tiled.h"
#include "jit/named_launch.h"

namespace snug::gemm {
namespace {

/// Whether the library must use kernels that are several times slower. It does so for lines that end in
/// part of a word too, however they are padded.
bool is_slowed_by_alignment(const Problem& problem, Role role) {
  if ((problem[left].dtype != f16 && problem[left].dtype != bf16) || !problem.has(role)) return false;
  const std::optional<BlasMatrix> matrix = as_blas_matrix(problem, role);
  return !is_aligned(problem, role) || (matrix && matrix->rows * itemsize(problem[role].dtype) % 16 != 0);
}

bool is_slowed_by_alignment(const Problem& problem) {
  return std::ranges::any_of(std::array{left, right, result, residual},
                             [&](Role role) { return is_slowed_by_alignment(problem, role); });
}

/// `shape` with that axis contiguous, and each line along it aligned.
Layout with_aligned_lines(Shape shape, size_t axis, DType dtype) {
  const size_t last = shape.size() - 1;
  Layout layout{shape};
  std::swap(shape[axis], shape[last]);
  shape[last] = round_up(shape[last], 16 / itemsize(dtype));
  layout.strides = Layout::contiguous(shape).strides;
  std::swap(layout.strides[axis], layout.strides[last]);
  return layout;
}

}  // namespace

std::unique_ptr<Launch> prepare_usual(const Problem& problem, const Target& target) {
  // The library may have no algorithm for lists of addresses.
  for (const int64_t for_lists : {target.workspace, int64_t{0}}) {
    const std::vector<BlasCalls> calls = to_blas_calls(problem, for_lists);
    if (calls.empty()) break;
    if (std::unique_ptr<Launch> launch = prepare_cublaslt(calls, target)) return launch;
    if (calls[0].list_bytes() == 0) break;
  }
  return prepare_tiled(problem, target);
}

std::string GemmOp::cache_key() const {
  return fmt::format("gemm {} {} {}", static_cast<int>(settings_.activation), settings_.tf32,
                     settings_.deterministic);
}

void GemmOp::reference(const Operands& host) const { reference::matmul(host, settings_.activation); }

int64_t GemmOp::workspace(const Operands& operands, const WorkspaceLimits& limits) const {
  const std::vector<BlasCalls> calls = to_blas_calls(Problem(operands, settings_), limits.gemm);
  if (calls.empty()) return 0;
  if (calls[0].list_bytes() > 0) return calls[0].list_bytes();
  // Its use is to hold partial results when the sum is split among blocks. That pays only for long runs of
  // it, and a small result needs many to fill the card.
  constexpr int64_t shortest_run = 32, usual_runs = 64, long_run = 256, most_runs = 2048;
  constexpr int64_t granule = 256;
  const Tensor& out = operands.outputs[0];
  const int64_t k = operands.inputs[0].shape(-1);
  const int64_t runs =
      std::clamp(k / shortest_run, int64_t{1}, std::clamp(k / long_run, usual_runs, most_runs));
  const int64_t partial_bytes = runs * itemsize(compute_dtype(out.dtype()));
  return std::min(out.size(), limits.gemm / partial_bytes) * partial_bytes / granule * granule;
}

std::unique_ptr<Launch> GemmOp::prepare(const Operands& operands, const Target& target) const {
  const Problem problem(operands, settings_);
  std::unique_ptr<Launch> usual = prepare_usual(problem, target);
  const std::string_view name = dynamic_cast<const jit::NamedLaunch&>(*usual).implementation();
  std::vector<Rival> rivals;
  if (is_small(problem)) rivals.push_back({"small kernel", [=] { return prepare_small(problem, target); }});
  if (suits_sliced_k(problem, target.gpu))
    rivals.push_back({"sliced-K kernel", [=] { return prepare_sliced_k(problem, target); }});
  if (is_narrow(problem, target.gpu))
    rivals.push_back({"narrow kernel", [=] { return prepare_narrow(problem, target); }});
  if (is_tiny(problem)) rivals.push_back({"tiny kernel", [=] { return prepare_tiny(problem, target); }});
  // With no loop to hide, it gains only where the library has no fast kernel.
  if (std::optional<Rival> rival =
          is_slowed_by_alignment(problem) ? pipelined_rival(operands, target) : std::nullopt)
    rivals.push_back(std::move(*rival));
  if (rivals.empty()) return usual;

  rivals.insert(rivals.begin(), {name, [launch = std::shared_ptr(std::move(usual))] { return launch; }});
  return fastest_of(std::move(rivals), "product", problem, target);
}

std::optional<Layout> GemmOp::better_layout(const Operands& operands, size_t input) const {
  if (is_addend(input)) return {};
  const Problem problem(operands, settings_);
  const Role role = problem[left].index == input ? left : right;
  if (!has_blas_dtypes(problem) ||
      (has_blas_strides(problem, role) && !is_slowed_by_alignment(problem, role)))
    return {};

  const Tensor& t = operands.inputs[input];
  const size_t rows = t.ndim() - 2;
  const size_t columns = rows + 1;
  Shape shape = detail::unbroadcast(t).shape();
  std::copy(t.shape().end() - 2, t.shape().end(), shape.end() - 2);
  const size_t nearer = std::abs(t.strides()[rows]) < std::abs(t.strides()[columns]) ? rows : columns;
  const size_t of_terms = input == 0 ? columns : rows;
  return with_aligned_lines(shape, itemsize(t.dtype()) == 1 ? of_terms : nearer, t.dtype());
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
  // Tensor cores add runs of fp8 products with about 14 bits, aligned to the largest of them.
  if (detail::is_fp8(a.dtype())) error += 4 * epsilon(f16);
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
  for (const BlasCalls& alike : to_blas_calls(problem))
    calls += static_cast<double>(alike.count()) + (alike.list_bytes() > 0 ? 0.5 : 0);
  if (calls == 0)
    return {.implementation = "general kernel",
            .instructions = work * (is_inexact(problem[left].dtype) ? 0.7 : 1.1)};
  // A product of this many FLOP reaches half of the full rate, and the smallest ones a quarter.
  constexpr double half_full = 1e9;
  const double rate = problem[left].dtype == i8             ? 2.2
                      : detail::is_fp8(problem[left].dtype) ? 1.75
                      : is_slowed_by_alignment(problem)     ? 0.2
                                                            : 1;
  return {.implementation = "cuBLASLt",
          .flop_efficiency = rate * (work + half_full / 2) / (work + 2 * half_full),
          .launches = 2 * calls,
          .tf32 = settings_.tf32};
}

}  // namespace snug::gemm
