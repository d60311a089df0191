#pragma once

#include <nlohmann/json.hpp>

#include "io/file.h"

// Everything here throws FormatError, naming the file.

namespace snug::io {

void check_json_length(std::string_view path, uint64_t bytes);

/// Refuses a text that is malformed, repeats a key, or would take far more memory as a tree than any real
/// file does. Its tabs and line breaks become spaces.
void check_json(std::string_view path, std::string& text);

nlohmann::json read_json(const InputFile& file, int64_t offset, int64_t bytes);

}  // namespace snug::io
