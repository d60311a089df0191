#include "jit/disk_cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace snug::jit {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return {};
  return value;
}

std::optional<fs::path> entry_path(std::string_view key) {
  const std::string name = fmt::format("{:016x}", std::hash<std::string_view>{}(key));
  if (const auto folder = from_environment("SNUG_CACHE_DIR")) return *folder / name;
  if (const auto folder = from_environment("XDG_CACHE_HOME")) return *folder / "snug" / name;
  if (const auto folder = from_environment("HOME")) return *folder / ".cache" / "snug" / name;
  return {};
}

// An entry is a checksum of the value, the key, a null character and the value.
std::string header(std::string_view key, std::string_view value) {
  return fmt::format("{:016x}{}{}", std::hash<std::string_view>{}(value), key, '\0');
}

}  // namespace

std::optional<std::string> read_cached(std::string_view key) {
  const std::optional<fs::path> path = entry_path(key);
  if (!path) return {};
  std::ostringstream contents;
  contents << std::ifstream(*path, std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  const size_t header_size = header(key, {}).size();
  if (entry.size() < header_size) return {};
  std::string value = entry.substr(header_size);
  if (!entry.starts_with(header(key, value))) return {};
  return value;
}

void write_cached(std::string_view key, std::string_view value) {
  const std::optional<fs::path> path = entry_path(key);
  if (!path) return;
  static std::atomic<int64_t> writes = 0;
  const fs::path partial = fmt::format("{}.{}.{}.partial", path->string(), getpid(), writes++);
  std::error_code error;
  fs::create_directories(path->parent_path(), error);
  std::ofstream file(partial, std::ios::binary);
  file << header(key, value) << value;
  file.close();
  if (file) fs::rename(partial, *path, error);
  fs::remove(partial, error);
}

}  // namespace snug::jit
