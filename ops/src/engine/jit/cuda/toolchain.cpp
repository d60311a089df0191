#include "jit/cuda/toolchain.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>
#include <snug/error.h>

#include <algorithm>
#include <filesystem>

namespace snug::jit {
namespace {

void check(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) throw CudaError(fmt::format("{}: {}", call, nvrtcGetErrorString(status)));
}

}  // namespace

const std::string& compiler_identity() {
  static const std::string identity = [] {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor), "nvrtcVersion");
    // Only its output names the patch release, and compiling anything would slow a start with a warm cache.
    Dl_info library{};
    const bool is_found = dladdr(reinterpret_cast<void*>(&nvrtcCompileProgram), &library) != 0;
    return fmt::format("nvrtc {}.{} {}", major, minor, is_found ? file_identity(library.dli_fname) : "");
  }();
  return identity;
}

std::vector<int> known_architectures() {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> architectures(count);
  check(nvrtcGetSupportedArchs(architectures.data()), "nvrtcGetSupportedArchs");
  std::ranges::sort(architectures);
  return architectures;
}

std::string file_identity(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unknown;  // Each call then gives a fixed value.
  return fmt::format("{} {} {}", fs::canonical(path, unknown).filename().string(),
                     fs::file_size(path, unknown),
                     fs::last_write_time(path, unknown).time_since_epoch().count());
}

}  // namespace snug::jit
