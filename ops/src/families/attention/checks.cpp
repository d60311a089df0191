#include "attention/checks.h"

#include <cmath>

namespace snug::attend {

void check_operands(std::string_view op, const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto describe = [&](std::string_view fault) {
    return fmt::format("{}: q is {}, k is {} and v is {}, but {}", op, q.spec(), k.spec(), v.spec(), fault);
  };
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds) throw ShapeError(describe(fault));
  };
  if (!is_floating(q.dtype()) || k.dtype() != q.dtype() || v.dtype() != q.dtype()) {
    throw TypeError(describe("they must be of one floating dtype"));
  }
  require(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4, "each must be (batch, heads, length, head size)");
  require(k.shape(0) == q.shape(0) && v.shape(0) == q.shape(0), "their batches differ");
  require(k.shape(1) == v.shape(1) && k.shape(2) == v.shape(2), "k and v differ in heads or in length");
  require(k.shape(1) > 0 && q.shape(1) > 0 && q.shape(1) % k.shape(1) == 0,
          "the heads of q must be a positive multiple of those of k");
  require(q.shape(3) == k.shape(3), "the head sizes of q and k differ");
  require(std::min(k.shape(3), v.shape(3)) > 0 && std::max(k.shape(3), v.shape(3)) <= 1 << 20,
          "a head size must be between 1 and 2^20");
}

double checked_scale(std::string_view op, std::optional<double> scale, const Tensor& q) {
  if (scale && !std::isfinite(*scale))
    throw Error(fmt::format("{}: the scale is {}, and must be finite", op, *scale));
  return scale.value_or(1 / std::sqrt(static_cast<double>(q.shape(3))));
}

}  // namespace snug::attend
