#pragma once

#include <snug/tensor.h>

#include <array>
#include <string_view>
#include <vector>

namespace snug::contraction {

/// A number below 64 for each axis: first those of the letters, and then those of the axes under "...".
using Labels = std::vector<int>;
/// A bit for each label.
using LabelSet = uint64_t;
using LabelSizes = std::array<int64_t, 64>;

LabelSet set_of(const Labels& labels);

/// An einsum's equation, matched with its operands.
struct Equation {
  /// Throws as `einsum` does.
  Equation(std::string_view text, const std::vector<Tensor>& operands);

  std::vector<Labels> inputs;
  Labels output;
  /// After broadcasting.
  LabelSizes sizes;
};

}  // namespace snug::contraction
