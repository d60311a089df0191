// Reading and printing the outcome of `verify`.

#include <snug/verify.h>

#include <algorithm>

namespace snug {
namespace {

bool is_wrong(const Check& check) { return !(check.share_of_tolerance <= 1); }

std::string describe_failure(const Check& check) {
  if (!is_wrong(check)) {
    return fmt::format("verify FAILED: nothing of {} at {} was compared: {}", check.what, check.line.str(),
                       check.unchecked);
  }
  return fmt::format(
      "verify FAILED: {} at {} gives {} where the reference has {}, which is {:.3g} times the tolerance",
      check.what, check.line.str(), check.got, check.expected, check.share_of_tolerance);
}

std::string describe_pass(const Verification& verification) {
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
  text += compared == elements ? fmt::format("all {} elements", elements)
                               : fmt::format("{} of the {} elements", compared, elements);
  if (verification.is_sampled) {
    return text + fmt::format(" of {} kernel(s), sampled at the ends, the middle and the 2^31 and 2^32 marks",
                              checks.size());
  }
  text += fmt::format(" of {} result(s)", checks.size());
  return verification.kernels.empty()
             ? text
             : text + fmt::format("; each of {} kernel(s) is right too", verification.kernels.size());
}

}  // namespace

bool Verification::ok() const { return first_failure() == nullptr; }

double Verification::error() const {
  double largest = 0;
  for (const Check& check : is_sampled ? kernels : results) largest = std::max(largest, check.error);
  return largest;
}

const Check* Verification::first_failure() const {
  for (const std::vector<Check>* checks : {&kernels, &results}) {
    const auto wrong = std::ranges::find_if(*checks, is_wrong);
    if (wrong != checks->end()) return &*wrong;
  }
  for (const std::vector<Check>* checks : {&kernels, &results}) {
    const auto blind = std::ranges::find_if_not(*checks, &Check::ok);
    if (blind != checks->end()) return &*blind;
  }
  return nullptr;
}

std::vector<std::string> Verification::unchecked() const {
  std::vector<std::string> lines;
  if (is_sampled) {
    lines.emplace_back(
        "the elements between the samples, and the passes that fused the ops: the step is too large for the "
        "reference");
  }
  if (kernels.empty() && !results.empty()) lines.emplace_back("the kernels, one at a time");
  for (const std::vector<Check>* checks : {&results, &kernels}) {
    for (const Check& check : *checks) {
      if (!check.unchecked.empty()) lines.push_back(fmt::format("{}: {}", check.what, check.unchecked));
    }
  }
  return lines;
}

std::string to_string(const Verification& verification) {
  if (const Check* failure = verification.first_failure()) return describe_failure(*failure);
  constexpr size_t most_lines = 4;
  std::string text = describe_pass(verification);
  const std::vector<std::string> lines = verification.unchecked();
  for (size_t i = 0; i < std::min(lines.size(), most_lines); ++i) text += "\n  not checked: " + lines[i];
  if (lines.size() > most_lines)
    text += fmt::format("\n  and {} more, which unchecked() lists", lines.size() - most_lines);
  return text;
}

}  // namespace snug
