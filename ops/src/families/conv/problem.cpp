#include "conv/problem.h"

namespace snug::conv {

Problem::Problem(const Settings& settings, const Operands& operands) : Settings(settings) {
  std::vector<Tensor> all = operands.inputs;
  all.insert(all.begin() + static_cast<int>(pass), operands.outputs[0]);
  x = all[0];
  w = all[1];
  y = all[2];
}

int64_t Problem::k() const {
  if (pass == Pass::w) return y.size() / y.shape(1);
  return taps() * (pass == Pass::y ? w.shape(1) : w.shape(0) / groups());
}

Layout packed_layout(const Shape& shape, bool channels_last) {
  if (!channels_last) return Layout::contiguous(shape);
  const Strides strides = Layout::contiguous({shape[0], shape[2], shape[3], shape[1]}).strides;
  return {shape, {strides[0], strides[3], strides[1], strides[2]}};
}

bool is_depthwise(const Shape& weight, int64_t channels) {
  // The kernels keep a row of taps in registers.
  return channels > 1 && weight[1] == 1 && weight[3] <= 32;
}

}  // namespace snug::conv
