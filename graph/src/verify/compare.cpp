#include "verify/compare.h"

#include <algorithm>

#include "verify/comparison.h"

namespace snug::detail {
namespace {

constexpr uint64_t fine_nudges = 4;
// A result may jump, as Adam's first step does with the sign of a gradient. Fine nudges can miss a jump that
// is near, and no multiple of their spread makes up for that. A coarse one gets there about every other time.
// Where nothing jumps it moves a result half as far as is allowed anyway.
constexpr uint64_t coarse_nudges = 12;
constexpr double coarse_roundings = spreads_allowed / 2;
// One nudge hardly moves about a tenth of the elements. Eight leave one in 10^8.
constexpr uint64_t scattering_nudges = 8;

}  // namespace

void absorb(Check& whole, const Check& part) {
  whole.compared += part.compared;
  whole.error = std::max(whole.error, part.error);
  if (whole.unchecked.empty()) whole.unchecked = part.unchecked;
  if (part.share_of_tolerance <= whole.share_of_tolerance) return;
  whole.share_of_tolerance = part.share_of_tolerance;
  whole.got = part.got;
  whole.expected = part.expected;
}

std::vector<Check> compare(const std::vector<Tensor>& got, const ReferenceResults& reference,
                           const std::vector<double>& relative_errors, const CompareOptions& options) {
  const std::vector<Tensor> expected = reference({});
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < got.size(); ++i) {
    comparisons.emplace_back(
        got[i], expected[i],
        Comparison::Rules{relative_errors[i], options.before.empty() ? Tensor() : options.before[i],
                          options.checks_gain, options.spreads_errors, options.follows_terms});
  }

  const auto refine = [&](bool (Comparison::*is_needed)() const, const Nudge& nudge, const auto& take) {
    if (std::ranges::none_of(comparisons, is_needed)) return;
    const std::vector<Tensor> nudged = reference(nudge);
    for (size_t i = 0; i < got.size(); ++i) {
      if ((comparisons[i].*is_needed)()) take(comparisons[i], nudged.empty() ? Tensor() : nudged[i]);
    }
  };
  for (uint64_t number = 0; number < fine_nudges + coarse_nudges; ++number) {
    if (number < scattering_nudges) {
      refine(&Comparison::may_need_more_scale, {.number = number, .scatters = true},
             std::mem_fn(&Comparison::add_term_sizes));
    }
    const bool is_fine = number < fine_nudges;
    Nudge nudge{number, is_fine ? 1 : coarse_roundings};
    const double weight = is_fine ? 1 : 1 / spreads_allowed;
    refine(&Comparison::is_out_of_tolerance, nudge,
           [&](Comparison& one, const Tensor& t) { one.add_spread(t, weight); });
    nudge.spares_exact_inputs = true;
    refine(&Comparison::has_wrong_gain, nudge,
           [&](Comparison& one, const Tensor& t) { one.add_spread_of_gain(t, weight); });
  }

  std::vector<Check> checks(got.size());
  std::ranges::transform(comparisons, checks.begin(), &Comparison::check);
  return checks;
}

}  // namespace snug::detail
