#pragma once

#include <gtest/gtest.h>
#include <snug/tensor.h>

#include <optional>
#include <ostream>
#include <vector>

// Comparisons for EXPECT_TRUE. The tensors may be on any devices and have any strides. NaN matches NaN.

namespace snug::test {

/// An element may be off by one rounding to its dtype, plus `roundings` of the compute dtype at the size of
/// the element or at `scale`, whichever is larger. Integers and booleans must be equal.
struct Tolerance {
  double roundings = 16;
  /// By default, the root mean square of the finite expected values: the error of a sum does not shrink when
  /// its terms cancel. Give 0 for an elementwise function.
  std::optional<double> scale;
};

/// The same shape, the same dtype and the same values.
testing::AssertionResult equal(const Tensor& got, const Tensor& expected);

/// The same shape, and values within the tolerance for the dtype of `got`. `expected` may be more precise.
testing::AssertionResult close(const Tensor& got, const Tensor& expected, const Tolerance& tolerance = {});

/// `close`, for values in row-major order.
testing::AssertionResult has_values(const Tensor& got, const std::vector<double>& expected,
                                    const Tolerance& tolerance = {.scale = 0});

namespace internal {
testing::AssertionResult mentions(std::string_view message, const std::vector<std::string>& words);
}

/// Whether `action` throws an `Exception` whose message has each of `words`.
template <class Exception, class Action>
testing::AssertionResult throws(Action&& action, const std::vector<std::string>& words = {}) {
  try {
    action();
  } catch (const std::exception& error) {
    if (dynamic_cast<const Exception*>(&error) != nullptr) return internal::mentions(error.what(), words);
    return testing::AssertionFailure() << "it threw another kind of error: " << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

}  // namespace snug::test

namespace snug {
// How GoogleTest prints them.
void PrintTo(DType dtype, std::ostream* out);
void PrintTo(Device device, std::ostream* out);
}  // namespace snug
