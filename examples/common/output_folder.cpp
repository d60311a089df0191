#include "common/output_folder.h"

#include <snug/error.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

namespace example {

void make_output_folder(const std::string& path) {
  std::error_code status;
  std::filesystem::create_directories(path, status);
  if (!status && access(path.c_str(), W_OK | X_OK) != 0) status.assign(errno, std::generic_category());
  if (status) throw snug::FormatError(path + ": cannot be the output folder: " + status.message());
}

void replace_file(const std::string& path, std::string_view contents) {
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << contents;
  file.close();
  if (!file || std::rename(partial.c_str(), path.c_str()) != 0) {
    std::remove(partial.c_str());
    throw snug::FormatError(path + ": cannot be written");
  }
}

void copy_if_present(const std::string& name, const std::string& from, const std::string& to) {
  const std::filesystem::path source = std::filesystem::path(from) / name;
  if (!exists(source)) return;
  std::ifstream file(source, std::ios::binary);
  if (!file) throw snug::FormatError(source.string() + ": cannot be read");
  replace_file(std::filesystem::path(to) / name, std::string(std::istreambuf_iterator<char>(file), {}));
}

}  // namespace example
