#include "core/labels.h"

#include <fmt/format.h>

#include <algorithm>

namespace snug::detail {

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

std::string label_of(std::string_view name, SourceLine line) {
  constexpr size_t longest = 100;
  size_t kept = std::min(name.size(), longest);
  while (kept > 0 && kept < name.size() && (name[kept] & 0xc0) == 0x80) --kept;  // Not within a character.
  std::string label = fmt::format("{}{}", name.substr(0, kept), kept < name.size() ? "..." : "");
  if (line.line != 0) {
    const std::string_view file = line.file;
    label += fmt::format("{}({}:{})", label.empty() ? "" : " ", file.substr(file.rfind('/') + 1), line.line);
  }
  return printable(label);
}

}  // namespace snug::detail
