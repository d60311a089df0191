#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace example {

/// What Windows may put at the start of a text in UTF-8.
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// For a file that starts with these bytes and is of a known kind other than plain text: what it is, and how
/// to get its contents out. It completes a message such as "book.txt: ".
std::optional<std::string> why_not_text(std::string_view start);

}  // namespace example
