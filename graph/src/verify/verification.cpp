// Reading and printing the outcome of `verify`.

#include <snug/verify.h>

#include <algorithm>

namespace snug {

bool Verification::ok() const { return first_failure() == nullptr; }

double Verification::error() const {
  double largest = 0;
  for (const Check& check : is_sampled ? kernels : results) largest = std::max(largest, check.error);
  return largest;
}

const Check* Verification::first_failure() const {
  for (const std::vector<Check>* checks : {&kernels, &results}) {
    const auto wrong = std::find_if_not(checks->begin(), checks->end(), std::mem_fn(&Check::ok));
    if (wrong != checks->end()) return &*wrong;
  }
  return nullptr;
}

std::string to_string(const Verification& verification) {
  if (const Check* wrong = verification.first_failure()) {
    return fmt::format(
        "verify FAILED: {} at {} gives {} where the reference has {}, which is {:.3g} times the tolerance",
        wrong->what, wrong->line.str(), wrong->got, wrong->expected, wrong->share_of_tolerance);
  }
  double share = 0;
  int64_t compared = 0;
  int64_t elements = 0;
  const std::vector<Check>& checks = verification.is_sampled ? verification.kernels : verification.results;
  for (const Check& check : checks) {
    share = std::max(share, check.share_of_tolerance);
    compared += check.compared;
    elements += check.elements;
  }
  std::string text = fmt::format("verify ok: error {:.2g} against Eigen ({:.2g} of the tolerance) in ",
                                 verification.error(), share);
  if (verification.is_sampled) {
    return text + fmt::format(
                      "{} of the {} elements of {} kernel(s), sampled at the ends, the middle and the 2^31 "
                      "and 2^32 marks",
                      compared, elements, checks.size());
  }
  text += fmt::format("all {} elements of {} result(s)", elements, checks.size());
  return verification.kernels.empty()
             ? text
             : text + fmt::format("; each of {} kernel(s) is right too", verification.kernels.size());
}

}  // namespace snug
