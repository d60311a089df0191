#pragma once

#include <snug/tensor.h>

#include <optional>
#include <string_view>

namespace snug::attend {

/// Throws, naming `op`, unless the three suit each other.
void check_operands(std::string_view op, const Tensor& q, const Tensor& k, const Tensor& v);

/// The scale that was asked for, or the usual one for `q`. Throws Error unless it is finite.
double checked_scale(std::string_view op, std::optional<double> scale, const Tensor& q);

}  // namespace snug::attend
