#pragma once

#include <snug/per_axis.h>
#include <snug/tensor.h>

#include <functional>

namespace snug::vision {

/// The checks of one call. Each error reads "conv2d at model.cpp:12 in stem: x is (2, 3), but ...".
class Checks {
 public:
  /// `operands` ends the sentence's first half, as in "x is (2, 3)". It is called only for an error, and
  /// holds no tensor, as a gradient rule may keep the checks.
  Checks(std::string_view op, std::function<std::string()> operands)
      : op_(op), operands_(std::move(operands)) {}
  Checks(std::string_view op, const Tensor& x, const char* name = "x")
      : Checks(op, [name, shape = x.shape()] { return fmt::format("{} is {}", name, format_shape(shape)); }) {
  }

  const std::string& op() const { return op_; }

  template <class Exception = ShapeError, class... Arguments>
  void require(bool holds, fmt::format_string<Arguments...> fault, Arguments&&... arguments) const {
    if (!holds) throw Exception(message(fmt::format(fault, std::forward<Arguments>(arguments)...)));
  }

  /// For a fault whose arguments take time to make.
  [[noreturn]] void fail(std::string_view fault) const { throw ShapeError(message(fault)); }

  /// An undefined tensor passes.
  void require_floats(const Tensor& t, std::string_view name) const;
  /// That `x` has channels and `rank` spatial axes, none of them empty, and perhaps a batch before them.
  void require_images(const Tensor& x, int64_t rank) const;

  /// One for each of `rank` axes.
  template <class Number>
  std::vector<Number> per_axis(const nn::PerAxis<Number>& given, int64_t rank, std::string_view name) const {
    const std::vector<Number>& values = given.values;
    require(values.size() == 1 || std::ssize(values) == rank, "{} has {} numbers for {} axes", name,
            values.size(), rank);
    return values.size() == 1 ? std::vector<Number>(rank, values[0]) : values;
  }
  /// The same, where none may be less than `least`.
  Shape per_axis(const nn::PerAxis<>& given, int64_t rank, std::string_view name, int64_t least) const;

 private:
  std::string message(std::string_view fault) const;

  std::string op_;
  std::function<std::string()> operands_;
  SourceLine line_ = SourceLine::last_call();
};

}  // namespace snug::vision
