#include "images/image_folder.h"

#include <fmt/format.h>
#include <snug/error.h>

#include <algorithm>
#include <filesystem>

namespace example {
namespace {

namespace fs = std::filesystem;
using snug::FormatError;

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

/// Sorted, as a file system's order differs between machines.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code status;
  for (fs::directory_iterator entry(folder, status); !status && entry != fs::directory_iterator();
       entry.increment(status)) {
    if (!is_hidden(entry->path())) entries.push_back(*entry);
  }
  if (status) throw FormatError(fmt::format("{}: cannot be listed: {}", folder.string(), status.message()));
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code ignored;  // Reading it will then say what is wrong.
  return entry.is_directory(ignored);
}

/// Links are followed, but not back into a folder `above`.
void add_files(const fs::path& folder, int64_t label, std::vector<fs::path> above,
               std::vector<LabelledFile>& files) {
  const fs::path real = fs::canonical(folder);
  if (std::ranges::count(above, real) > 0) return;
  above.push_back(real);
  for (const fs::directory_entry& entry : entries_of(folder)) {
    if (is_folder(entry)) {
      add_files(entry, label, above, files);
    } else {
      files.push_back({entry.path(), label});
    }
  }
}

}  // namespace

std::vector<std::string> list_classes(const std::string& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : entries_of(folder)) {
    if (is_folder(entry)) names.push_back(entry.path().filename());
  }
  return names;
}

std::vector<LabelledFile> list_images(const std::string& folder, const std::vector<std::string>& classes) {
  std::vector<LabelledFile> files;
  for (const std::string& name : list_classes(folder)) {
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end())
      throw FormatError(fmt::format("{}: its class '{}' is not among those that are trained", folder, name));
    const size_t before = files.size();
    add_files(fs::path(folder) / name, known - classes.begin(), {fs::canonical(folder)}, files);
    if (files.size() == before)
      throw FormatError(fmt::format("{}: its class '{}' has no files", folder, name));
  }
  if (files.empty())
    throw FormatError(folder + ": it must have a folder of images for each class, and has none");
  return files;
}

}  // namespace example
