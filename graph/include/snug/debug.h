#pragma once

#include <snug/tensor.h>

#include <string>

namespace snug {

/// Prints `label` and the values of `t` to stdout. In a captured step that happens in every replay, when the
/// device gets there, and the host does not wait for it.
void debug_print(const std::string& label, const Arg& t);
void debug_print(const Arg& t);

}  // namespace snug
