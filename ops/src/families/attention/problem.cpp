#include "attention/problem.h"

#include <cmath>

namespace snug::attend {
namespace {

void name_in_order(const std::vector<Tensor>& operands, const std::vector<Tensor*>& names) {
  for (size_t i = 0; i < operands.size(); ++i) *names.at(i) = operands[i];
}

}  // namespace

Problem::Problem(const Settings& settings, const Operands& operands) : Settings(settings) {
  std::vector inputs = {&q, &k, &v};
  if (pass == Pass::forward) {
    name_in_order(operands.outputs, {&out, &log_sum_exp});
  } else {
    inputs.insert(inputs.end(), {&out, &log_sum_exp, &d_out});
    name_in_order(operands.outputs, {&d_q, &d_k, &d_v, &d_mask});
  }
  if (dropout > 0) inputs.push_back(&seeds);
  inputs.push_back(&mask);
  name_in_order(operands.inputs, inputs);
}

std::vector<Tensor> Problem::matrices() const {
  if (pass == Pass::forward) return {q, k, v, out};
  return {q, k, v, out, d_out, d_q, d_k, d_v};
}

bool has_aligned_rows(const Tensor& t) {
  const int64_t lanes = 16 / itemsize(t.dtype());
  for (int64_t axis = 0; axis + 1 < t.ndim(); ++axis) {
    if (t.shape(axis) > 1 && t.strides()[axis] % lanes != 0) return false;
  }
  return t.alignment() >= 16 && t.strides().back() == 1 && t.shape(-1) % lanes == 0;
}

double forward_error(DType dtype, int64_t terms, bool is_masked) {
  const double walk = std::sqrt(static_cast<double>(terms));
  // Tensor cores round each weight to the operands' dtype.
  const double error = epsilon(compute_dtype(dtype)) * (16 + 2 * walk) + 2 * epsilon(dtype);
  // A mean of n values is about 1 / sqrt(n) in size. So under a mask a row of few keys may be that much
  // larger than a typical one, and so may its error.
  return error * (is_masked ? std::max(walk / 8, 1.0) : 1);
}

}  // namespace snug::attend
