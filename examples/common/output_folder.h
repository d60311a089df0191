#pragma once

#include <string>

namespace example {

/// Makes the folder unless it is there. Throws snug::FormatError if files cannot be written in it.
void make_output_folder(const std::string& path);

}  // namespace example
