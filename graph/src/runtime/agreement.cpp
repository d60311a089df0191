#include "runtime/agreement.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "comm/collective_op.h"
#include "planner/collectives.h"

namespace snug::detail {
namespace {

/// A line for each collective, in order.
std::string list_collectives(const Ir& ir, bool with_lines) {
  std::string list;
  for (const Node& node : ir.nodes) {
    const auto* op = comm::CommunicatingOp::of(node);
    if (op != nullptr) list += op->signature(node) + (with_lines ? "\t" + node.line.str() : "") + "\n";
  }
  return list;
}

/// Stands for the list, which is sent only if ranks differ.
std::string digest(const Ir& ir) {
  return std::to_string(std::hash<std::string>{}(list_collectives(ir, false)));
}

bool are_all_equal(const std::vector<std::string>& texts) {
  return std::ranges::count(texts, texts[0]) == std::ssize(texts);
}

/// A rank whose digest is the commonest, and the first whose digest is another.
std::pair<size_t, size_t> usual_and_odd(const std::vector<std::string>& digests) {
  std::map<std::string_view, int64_t> counts;
  for (const std::string& text : digests) ++counts[text];
  const auto usual =
      std::ranges::max_element(digests, {}, [&](const std::string& text) { return counts[text]; });
  const auto odd = std::ranges::find_if(digests, [&](const std::string& text) { return text != *usual; });
  return {usual - digests.begin(), odd - digests.begin()};
}

std::string first_difference(const std::vector<std::string>& lists, size_t usual, size_t odd) {
  std::istringstream of_usual(lists[usual]);
  std::istringstream of_odd(lists[odd]);
  const auto next = [](std::istream& list) {
    std::pair<std::string, std::string> collective;
    std::getline(std::getline(list, collective.first, '\t'), collective.second);
    return collective;
  };
  const auto describe = [](const auto& collective) {
    return collective.first.empty() ? "missing"
                                    : fmt::format("{} at {}", collective.first, collective.second);
  };
  for (int64_t number = 1;; ++number) {
    const auto expected = next(of_usual);
    const auto found = next(of_odd);
    if (found.first == expected.first && !found.first.empty()) continue;
    return fmt::format("its collective number {} is {}, and that of rank {} is {}", number, describe(found),
                       usual, describe(expected));
  }
}

}  // namespace

AnyGraph Agreement::guard(const std::function<AnyGraph()>& capture) {
  try {
    return capture();
  } catch (...) {
    if (!group() || is_over_) throw;
    group()->fail(std::current_exception());
  }
}

std::vector<std::string> Agreement::round(const std::string& text) {
  is_over_ = true;
  std::vector<std::string> texts = group()->exchange(text);
  is_over_ = false;
  return texts;
}

void Agreement::require_same_collectives(const Ir& ir) {
  const std::vector<std::string> digests = round(digest(ir));
  if (are_all_equal(digests)) return;
  const auto [usual, odd] = usual_and_odd(digests);
  const auto rank = static_cast<size_t>(group()->rank());
  const std::vector<std::string> lists =
      round(rank == usual || rank == odd ? list_collectives(ir, true) : "");
  is_over_ = true;
  throw RankError(
      fmt::format("rank {} of {}: capture: {}. All ranks must capture the same collectives in the same "
                  "order, so give them one budget and batch size if their plans gather weights again",
                  odd, digests.size(), first_difference(lists, usual, odd)));
}

PlannedStep Agreement::settle(PlannedStep in_line, int64_t most_prefetch, const Need& need) {
  // A rank that is over its budget takes its turn with the error that the pool is about to throw.
  if (!group() || need(in_line) > in_line.plan.budget) return in_line;
  require_same_collectives(in_line.ir);
  while (true) {
    PlannedStep step = with_prefetch(in_line, most_prefetch, need);
    const std::vector<std::string> offers = round(fmt::format("{} {}", step.plan.prefetch, digest(step.ir)));
    if (are_all_equal(offers)) return step;
    std::vector<int64_t> depths;
    for (const std::string& offer : offers) depths.push_back(std::stoll(offer));
    // At one depth, orders differ if the ranks' other work holds gathers back differently. At 0 they cannot.
    const auto [least, most] = std::ranges::minmax(depths);
    most_prefetch = least == most ? least - 1 : least;
  }
}

void Agreement::conclude() {
  if (group()) round({});
  is_over_ = true;
}

}  // namespace snug::detail
