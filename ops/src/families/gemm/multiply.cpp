// Decides whether a product is a Matvec, a loop or a GEMM.

#include "gemm/multiply.h"

#include <snug/settings.h>
#include <snug/views.h>

#include "gemm/gemm_op.h"
#include "gemm/matvec.h"
#include "gemm/problem.h"
#include "loop/builder.h"

namespace snug::gemm {
namespace {

/// `t` with the batch axes of `out`.
Tensor batched_as(const Tensor& out, const Tensor& t) {
  Shape shape = out.shape();
  std::copy(t.shape().end() - 2, t.shape().end(), shape.end() - 2);
  return broadcast_to(t, shape);
}

/// If M, N or K is 1, an operand's elements are used once each, so memory is the limit. A loop
/// reaches that limit, and fuses with its neighbours. It also spreads one sum over the whole GPU, which suits
/// the few sums that there is room for when each is too long for cuBLASLt.
bool suits_loop(const Problem& problem) {
  return problem.m.size == 1 || problem.n.size == 1 || problem.k.size == 1 || problem.k.size > INT32_MAX;
}

void multiply_as_loop(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) {
  const DType accumulator = accumulator_dtype(a.dtype(), b.dtype(), out.dtype());
  Shape shape = out.shape();
  shape.push_back(a.shape(-1));
  const Tensor sums = expand_dims(out, -1);

  loop::Builder loop("matmul", shape, out.device(), {out.ndim()});
  const loop::Value rows = loop.load(expand_dims(a, -2)).to(accumulator);
  const loop::Value columns = loop.load(expand_dims(transpose(b), -3)).to(accumulator);
  const loop::Value product = reduce(loop::Reduction::sum, rows * columns);
  loop.store(sums, accumulate ? product + loop.load(sums).to(accumulator) : product);
  loop.run();
}

/// cuBLASLt takes one dtype. Bytes stay bytes, since their point is to save memory.
Tensor promoted(const Tensor& t, DType dtype) {
  if (t.dtype() == dtype || !is_inexact(dtype) || itemsize(t.dtype()) == 1) return t;
  const Tensor distinct = detail::unbroadcast(t);
  return broadcast_to(empty_like(distinct, dtype).assign(distinct), t.shape());
}

}  // namespace

void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, const MultiplyOptions& options) {
  if (a.shape(-1) != b.shape(-2) || out.shape(-2) != a.shape(-2) || out.shape(-1) != b.shape(-1)) {
    throw ShapeError(
        fmt::format("matmul: the product of {} and {} does not fit {}", a.spec(), b.spec(), out.spec()));
  }
  if (out.size() == 0) return;
  if (a.shape(-1) == 0) {
    if (!options.accumulate) out.assign(false);
    return;
  }

  const auto operand = [&](const Tensor& t) { return batched_as(out, may_overlap(t, out) ? clone(t) : t); };
  Operands operands{{operand(a), operand(b)}, {out}};
  const Problem problem(operands, {});
  if (const std::optional<Node> node = as_matvec(problem, operands, options.accumulate)) {
    run(node->op, node->inputs, node->outputs);
    return;
  }
  if (suits_loop(problem)) {
    multiply_as_loop(out, operands.inputs[0], operands.inputs[1], options.accumulate);
    return;
  }

  const DType dtype = promote(a.dtype(), b.dtype());
  for (Tensor& t : operands.inputs) t = promoted(t, dtype);
  if (options.accumulate) operands.inputs.push_back(out);
  const Settings settings{.tf32 = options.tf32 && dtype == f32, .deterministic = is_deterministic()};
  run(std::make_shared<GemmOp>(settings, "matmul"), operands.inputs, operands.outputs);
}

}  // namespace snug::gemm
