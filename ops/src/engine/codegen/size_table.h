#pragma once

#include <array>
#include <initializer_list>

#include "codegen/plane.h"

namespace snug::codegen {

/// Writes the sizes and strides of a hand-written kernel: as constants, or so that one source serves many.
/// The kernel's code is the same for both, but may not use them in constant expressions.
class SizeTable {
 public:
  /// Mirrors the kernel's SizeTable. What does not fit, at a rank past 8 or so, is written as a constant.
  using Values = std::array<int64_t, 80>;

  explicit SizeTable(Sizes sizes) : sizes_(sizes) {}

  bool is_generic() const { return sizes_ == Sizes::generic; }

  /// Declares them as static members of a struct, of one integer type.
  std::string members(std::string_view type,
                      std::initializer_list<std::pair<std::string_view, int64_t>> named);
  /// As `offset_expression`.
  std::string offset(const Shape& shape, const Strides& strides, std::string_view index);
  /// The offset of element `at` of the line with the number `line`, where lines run along the last axis.
  std::string offset_in_lines(const Layout& layout);

  /// What the source needs before the text from those.
  std::string_view preamble() const;
  /// A kernel that takes `values()` after its `parameters`, and awaits its inputs before `body`.
  std::string kernel(std::string_view name, std::string_view bounds, std::string_view parameters,
                     std::string_view body) const;
  const Values& values() const { return values_; }

 private:
  bool has_room() const { return is_generic() && count_ < values_.size(); }
  size_t add(int64_t value);
  std::string number(int64_t value);

  Sizes sizes_;
  Values values_{};
  size_t count_ = 0;
};

}  // namespace snug::codegen
