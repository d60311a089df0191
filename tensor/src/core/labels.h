#pragma once

#include <snug/source_line.h>

#include <string>
#include <string_view>

namespace snug::detail {

/// With spaces for control characters, so that a user's text cannot break a table or command a terminal.
std::string printable(std::string text);

/// "weights (model.cpp:12)", without the part that is unknown. It is printable, and a long name is cut short.
std::string label_of(std::string_view name, SourceLine line);

}  // namespace snug::detail
