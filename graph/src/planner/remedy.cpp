#include "planner/remedy.h"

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
  int64_t largest = 0;
  for (int64_t too_large = given; largest + 1 < too_large;) {
    const int64_t size = largest + (too_large - largest) / 2;
    try {
      (fits(with_leading_dimension(inputs, size)) ? largest : too_large) = size;
    } catch (const std::exception&) {
      too_large = size;  // The step does not take that size.
    }
  }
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
