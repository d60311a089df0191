#include <snug/fit.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace snug {
namespace {

/// The total that cudaMemGetInfo gives varies a little with the driver, so these are rounded down.
constexpr int64_t tenths_of_gib(int64_t tenths) { return tenths * 1_GiB / 10 / 2_MiB * 2_MiB; }

constexpr std::array<Card, 17> cards = {{
    {"RTX-2080-Ti", tenths_of_gib(105)},
    {"RTX-3060", tenths_of_gib(116)},
    {"RTX-3090", tenths_of_gib(235)},
    {"RTX-4080", tenths_of_gib(155)},
    {"RTX-4090", tenths_of_gib(235)},
    {"RTX-5090", tenths_of_gib(313)},
    {"RTX-A6000", tenths_of_gib(474)},
    {"T4", tenths_of_gib(145)},
    {"L4", tenths_of_gib(219)},
    {"A10", tenths_of_gib(219)},
    {"A40", tenths_of_gib(443)},
    {"L40S", tenths_of_gib(443)},
    {"A100-40GB", tenths_of_gib(393)},
    {"A100-80GB", tenths_of_gib(791)},
    {"H100", tenths_of_gib(791)},
    {"H200", tenths_of_gib(1397)},
    {"B200", tenths_of_gib(1783)},
}};

std::string simplified(std::string_view name) {
  std::string kept;
  for (const unsigned char c : name) {
    if (c != ' ' && c != '-' && c != '_') kept += static_cast<char>(std::tolower(c));
  }
  return kept;
}

}  // namespace

std::span<const Card> known_cards() { return cards; }

const Card& find_card(std::string_view name) {
  std::string known;
  for (const Card& card : cards) {
    if (simplified(card.name) == simplified(name)) return card;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", card.name);
  }
  throw Error(fmt::format("'{:.80}' is not a known card; give a budget in bytes, or one of {}", name, known));
}

int64_t largest_fitting(const std::function<bool(int64_t)>& fits, const SizeRange& range) {
  if (range.multiple < 1 || range.most < 0) {
    throw Error(
        fmt::format("largest_fitting: there are no multiples of {} up to {}", range.multiple, range.most));
  }
  // In multiples. `fitting` is known to fit, and nothing above `possible` does.
  int64_t fitting = 0;
  int64_t possible = range.most / range.multiple;
  bool was_refused = false;
  for (int64_t next = range.guess / range.multiple; fitting < possible;) {
    next = std::clamp(next, fitting + 1, possible);
    if (fits(next * range.multiple)) {
      fitting = next;
    } else {
      possible = next - 1;
      was_refused = true;
    }
    next = fitting + (was_refused ? ceil_div(possible - fitting, 2) : std::min(fitting, possible - fitting));
  }
  return fitting * range.multiple;
}

}  // namespace snug
