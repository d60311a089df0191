#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace example {

struct LabelledFile {
  std::string path;
  int64_t label;
};

/// The names of a folder's folders, sorted. Hidden ones, and those that archivers and file servers add, are
/// left out. Throws snug::FormatError if it cannot be listed.
std::vector<std::string> list_classes(const std::string& folder);

/// The files at any depth below those, but for hidden ones, in a fixed order. A label is a place in
/// `classes`. Throws snug::FormatError if a folder is not among them, or if one has no file.
std::vector<LabelledFile> list_images(const std::string& folder, const std::vector<std::string>& classes);

}  // namespace example
