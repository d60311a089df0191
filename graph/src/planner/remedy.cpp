#include "planner/remedy.h"

#include <snug/fit.h>

namespace snug::detail {
namespace {

int64_t leading_dimension(const StepInput& input) {
  return input.spec.shape.empty() ? 0 : input.spec.shape[0];
}

std::vector<StepInput> with_leading_dimension(const std::vector<StepInput>& inputs, int64_t size) {
  std::vector<StepInput> smaller = inputs;
  for (StepInput& input : smaller) {
    if (leading_dimension(input) != leading_dimension(inputs[0])) continue;
    input.spec.shape[0] = size;
    input.example = {};
  }
  return smaller;
}

}  // namespace

OverBudget with_remedies(const OverBudget& error, const std::vector<StepInput>& inputs,
                         const std::function<bool(const std::vector<StepInput>&)>& fits) {
  const int64_t given = inputs.empty() ? 0 : leading_dimension(inputs[0]);
  const auto fits_at = [&](int64_t size) {
    try {
      return fits(with_leading_dimension(inputs, size));
    } catch (const std::exception&) {
      return false;  // The step does not take that size.
    }
  };
  // If the state alone is too much, two plans show it.
  const int64_t largest = given > 1 && (fits_at(1) || fits_at(given / 2))
                              ? largest_fitting(fits_at, {.most = given - 1, .guess = given / 2})
                              : 0;
  std::string message = fmt::format("{}\nThe smallest budget that works is {} bytes ({}).", error.what(),
                                    error.needed(), format_bytes(error.needed()));
  if (largest > 0) {
    message += fmt::format(" This budget fits a leading dimension of {} in place of {}.", largest, given);
  } else if (given > 1) {
    message += " No smaller leading dimension was found to fit.";
  }
  return {message, error.needed(), error.limit(), largest};
}

}  // namespace snug::detail
