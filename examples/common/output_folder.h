#pragma once

#include <string>
#include <string_view>

namespace example {

/// Makes the folder unless it is there. Throws snug::FormatError if files cannot be written in it.
void make_output_folder(const std::string& path);

/// Writes a file whole, or throws snug::FormatError and leaves the old one.
void replace_file(const std::string& path, std::string_view contents);
/// The same with the contents of that file in another folder, if it has one.
void copy_if_present(const std::string& name, const std::string& from, const std::string& to);

}  // namespace example
