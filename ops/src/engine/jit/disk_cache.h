#pragma once

#include <optional>
#include <string>
#include <string_view>

// Compiled kernels and tuning results, kept in $SNUG_CACHE_DIR, else $XDG_CACHE_HOME/snug, else
// ~/.cache/snug. The cache only saves time, so nothing here fails: a damaged entry is missing, and a write
// may do nothing.

namespace snug::jit {

/// `key` must hold everything on which the value depends. It is stored too, so no two keys are ever confused.
std::optional<std::string> read_cached(std::string_view key);
/// Safe against other processes and against being killed.
void write_cached(std::string_view key, std::string_view value);

}  // namespace snug::jit
