#include <fmt/format.h>
#include <snug/bytes.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <utility>

namespace snug {

std::string format_bytes(int64_t bytes) {
  if (bytes == unlimited) return "unlimited";
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.2f} {}", value, units.at(unit));
}

int64_t parse_bytes(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 10> units = {{{"", 1},
                                                                          {"b", 1},
                                                                          {"kb", 1e3},
                                                                          {"mb", 1e6},
                                                                          {"gb", 1e9},
                                                                          {"tb", 1e12},
                                                                          {"kib", 0x1p10},
                                                                          {"mib", 0x1p20},
                                                                          {"gib", 0x1p30},
                                                                          {"tib", 0x1p40}}};
  double number = 0;
  const auto [rest, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const unsigned char c : text.substr(rest - text.data())) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }
  const auto* found = std::find_if(units.begin(), units.end(), [&](auto u) { return u.first == unit; });
  if (status == std::errc{} && found != units.end()) {
    const double bytes = std::round(number * found->second);
    if (bytes >= 0 && bytes < 0x1p63) return static_cast<int64_t>(bytes);
  }
  throw Error(fmt::format("'{}' is not a size: write it like 4096, 512MiB or 24GB", text));
}

}  // namespace snug
