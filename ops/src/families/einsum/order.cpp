#include "einsum/order.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace snug::contraction {
namespace {

/// The search takes 3^n steps.
constexpr size_t most_searched = 10;

double points_of(LabelSet labels, const LabelSizes& sizes) {
  double points = 1;
  for (; labels != 0; labels &= labels - 1) points *= static_cast<double>(sizes[std::countr_zero(labels)]);
  return points;
}

std::pair<size_t, size_t> greedy_pair(const std::vector<LabelSet>& terms, LabelSet output,
                                      const LabelSizes& sizes) {
  std::array<int, 64> uses{};
  for (LabelSet labels : terms) {
    for (; labels != 0; labels &= labels - 1) ++uses[std::countr_zero(labels)];
  }
  LabelSet in_pairs = 0;
  for (size_t label = 0; label < uses.size(); ++label) in_pairs |= LabelSet{uses[label] == 2} << label;

  std::pair<size_t, size_t> best{0, 1};
  std::pair least{HUGE_VAL, HUGE_VAL};
  for (size_t j = 1; j < terms.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const LabelSet summed = terms[i] & terms[j] & in_pairs & ~output;
      const double growth = points_of((terms[i] | terms[j]) & ~summed, sizes) - points_of(terms[i], sizes) -
                            points_of(terms[j], sizes);
      const std::pair cost{growth, points_of(terms[i] | terms[j], sizes)};
      if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(i, j));
    }
  }
  return best;
}

}  // namespace

std::pair<size_t, size_t> first_pair(const std::vector<LabelSet>& terms, LabelSet output,
                                     const LabelSizes& sizes) {
  if (terms.size() > most_searched) return greedy_pair(terms, output, sizes);
  // For each subset of the terms: their labels, the least work to contract them, and a part of that last
  // split.
  const size_t all = (size_t{1} << terms.size()) - 1;
  std::vector<LabelSet> labels(all + 1);
  for (size_t set = 1; set <= all; ++set)
    labels[set] = labels[set & (set - 1)] | terms[std::countr_zero(set)];
  const auto kept = [&](size_t set) { return labels[set] & (labels[all ^ set] | output); };
  std::vector<double> work(all + 1);
  std::vector<size_t> part(all + 1);
  for (size_t set = 1; set <= all; ++set) {
    for (size_t one = (set - 1) & set; one > (set ^ one); one = (one - 1) & set) {
      const double total = work[one] + work[set ^ one] + points_of(kept(one) | kept(set ^ one), sizes);
      if (part[set] == 0 || total < work[set]) std::tie(work[set], part[set]) = std::pair(total, one);
    }
  }

  size_t set = all;
  while (std::popcount(set) > 2) set = std::has_single_bit(part[set]) ? set ^ part[set] : part[set];
  return {std::countr_zero(set), std::bit_width(set) - 1};
}

}  // namespace snug::contraction
