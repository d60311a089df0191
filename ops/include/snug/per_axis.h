#pragma once

#include <snug/shape.h>

#include <initializer_list>
#include <utility>

namespace snug::nn {

/// A number for each spatial axis, such as {height, width}, or one for all of them. `{}` leaves it unset.
template <class Number = int64_t>
struct PerAxis {
  PerAxis() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  PerAxis(Number all) : values(1, all) {}
  PerAxis(std::initializer_list<Number> each) : values(each) {}
  PerAxis(std::vector<Number> each) : values(std::move(each)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Number> values;
};

}  // namespace snug::nn
