#pragma once

#include <snug/tensor.h>

#include <string>

namespace snug {

/// Prints `label` and the values of `t` to stdout when the device gets there: in every replay of a captured
/// step. It does not make the host wait.
void debug_print(const std::string& label, const Arg& t);
void debug_print(const Arg& t);

}  // namespace snug
