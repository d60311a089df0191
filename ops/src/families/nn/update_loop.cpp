#include "nn/update_loop.h"

namespace snug::optim {
namespace {

using loop::Value;

/// FNV-1a. Unlike std::hash, it is the same in every build.
int32_t salt_of(std::string_view name) {
  uint32_t hash = 0x811C9DC5;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x01000193;
  return static_cast<int32_t>(hash);
}

/// Numbers the elements in the order of their memory, so that the loop's axes still merge into one.
Tensor positions_in(const Tensor& t) {
  Layout layout = Layout::contiguous(t.shape());
  const std::vector<int64_t> order = t.layout().axes_by_stride();
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend() && !t.is_contiguous(); ++axis) {
    layout.strides[*axis] = stride;
    stride *= t.shape(*axis);
  }
  return Storage::iota(t.shape(), t.device()).with_layout(std::move(layout));
}

}  // namespace

UpdateLoop::UpdateLoop(std::string op, std::string_view parameter_name, const Tensor& parameter, Tensor steps,
                       Tensor enabled)
    : loop_(std::move(op), parameter.shape(), parameter.device()),
      dtype_(compute_dtype(parameter.dtype())),
      parameter_(parameter),
      salt_(salt_of(parameter_name)),
      steps_(std::move(steps)),
      enabled_(std::move(enabled)) {}

void UpdateLoop::store(const Tensor& t, Value value) {
  if (enabled_.defined()) value = loop::apply("where", {load(enabled_), value, load(t)});
  if (t.dtype() == bf16) value = loop::apply("dithered_bf16", {value, dither()});
  if (t.dtype() == f16) value = loop::apply("dithered_f16", {value, dither()});
  loop_.store(t, value);
}

Value UpdateLoop::dither() {
  // 2^32 over the golden ratio, which keeps the keys of any two steps far apart.
  constexpr auto key_stride = static_cast<int32_t>(0x9E3779B9);
  if (!dither_) {
    const Value key = loop_.load(steps_).to(i32) * key_stride + salt_;
    dither_ = loop::apply("dither", {loop_.load(positions_in(parameter_)).to(i32), key}).to(dtype_);
  }
  return *dither_;
}

}  // namespace snug::optim
