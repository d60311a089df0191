#pragma once

#include "pointwise/table.h"

// The rows that users add to the table. Loops hold rows by address, so none is ever removed. Thread-safe.

namespace snug::pointwise {

/// Does nothing if the same row is there. Throws Error if another has that name, in the table or here.
void add_user_row(const std::string& name, const std::string& expression, HostFunction<double> reference);

/// Null if there is none.
const Row* find_user_row(std::string_view name);
const Row* find_own_row(std::string_view name);

}  // namespace snug::pointwise
