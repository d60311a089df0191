#include "conv/problem.h"

namespace snug::conv {

std::string Settings::key() const {
  std::string key = fmt::format("conv {} {} {} {}", static_cast<int>(pass), tf32, winograd, deterministic);
  for (const Window& w : windows) {
    key += fmt::format(" {} {} {} {}", w.stride, w.dilation, w.padding_before, w.padding_after);
  }
  return key;
}

Problem::Problem(const Settings& settings, const Operands& operands) : Settings(settings) {
  std::vector<Tensor> all = operands.inputs;
  all.insert(all.begin() + static_cast<int>(pass), operands.outputs[0]);
  x = all[0];
  w = all[1];
  y = all[2];
}

Problem::Problem(const Settings& settings, const loop::Fused& fused)
    : Problem(settings, Operands{fused.core.inputs, fused.operands().outputs}) {}

bool Problem::has_few_channels() const {
  constexpr int64_t few = 16;
  return !is_eager && dtype() != f64 && !tf32 && groups() == 1 && x.shape(1) < few &&
         (pass != Pass::x || y.shape(1) < few);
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

bool is_packed(const Tensor& t, bool channels_last) {
  return Layout{t.shape(), t.strides()} == packed_layout(t.shape(), channels_last);
}

bool is_depthwise(const Shape& weight, int64_t channels) {
  // The kernels keep a row of taps in registers.
  return channels > 1 && weight[1] == 1 && weight[3] <= 32;
}

}  // namespace snug::conv
