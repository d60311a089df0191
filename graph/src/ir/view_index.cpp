#include "ir/view_index.h"

#include "core/storage.h"

namespace snug::detail {

Footprint Footprint::of(const Tensor& view, uint64_t period) {
  const uint64_t item = itemsize(view.dtype());
  uint64_t start = reinterpret_cast<uintptr_t>(view.storage()->data()) + view.layout().offset * item;
  uint64_t width = item;
  for (int64_t axis = 0; axis < view.ndim(); ++axis) {
    const uint64_t stride = std::abs(view.strides()[axis]) * item;
    if (view.shape(axis) < 2 || stride % period == 0) continue;
    width += stride * (view.shape(axis) - 1);
    if (view.strides()[axis] < 0) start -= stride * (view.shape(axis) - 1);
  }
  return {period, start % period, width};
}

Footprint Footprint::of(const Tensor& view) {
  constexpr uint64_t past_all_addresses = uint64_t{1} << 63;
  Footprint best = of(view, past_all_addresses);
  const auto share = [&](const Footprint& footprint) {
    return static_cast<double>(footprint.width) /
           static_cast<double>(std::min<uint64_t>(footprint.period, view.storage()->bytes()));
  };
  for (int64_t axis = 0; axis < view.ndim() && view.size() > 0; ++axis) {
    if (view.shape(axis) < 2 || view.strides()[axis] == 0) continue;
    const Footprint folded = of(view, std::abs(view.strides()[axis]) * itemsize(view.dtype()));
    if (share(folded) < share(best)) best = folded;
  }
  return best;
}

}  // namespace snug::detail
