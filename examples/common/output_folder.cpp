#include "common/output_folder.h"

#include <snug/error.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

namespace example {

void make_output_folder(const std::string& path) {
  std::error_code status;
  std::filesystem::create_directories(path, status);
  if (!status && access(path.c_str(), W_OK | X_OK) != 0) status.assign(errno, std::generic_category());
  if (status) throw snug::FormatError(path + ": cannot be the output folder: " + status.message());
}

}  // namespace example
