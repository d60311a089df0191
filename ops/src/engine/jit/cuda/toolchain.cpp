// Everything that calls NVRTC: from source to machine code, through the disk cache.

#include "jit/cuda/toolchain.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "cuda/api.h"
#include "jit/disk_cache.h"
#include "jit/kernel_files.h"
#include "jit/module.h"

namespace snug::jit {
namespace {

void check(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) throw CudaError(fmt::format("{}: {}", call, nvrtcGetErrorString(status)));
}

/// Covers the compiler, and every file that a source could include.
const std::string& toolchain_key() {
  static const std::string key = [] {
    std::string files;
    for (const KernelFile& file : kernel_files()) files.append(file.path).append(file.text);
    return fmt::format("{} files {:016x}", compiler_identity(), std::hash<std::string>{}(files));
  }();
  return key;
}

cuda::Owned<nvrtcProgram> make_program(const std::string& source) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const KernelFile& file : kernel_files()) {
    paths.push_back(file.path.data());
    texts.push_back(file.text.data());
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "snug.cu", static_cast<int>(paths.size()), texts.data(),
                           paths.data()),
        "nvrtcCreateProgram");
  return {program, [](nvrtcProgram p) {
            if (nvrtcDestroyProgram(&p) != NVRTC_SUCCESS)
              fmt::print(stderr, "snug: nvrtcDestroyProgram failed\n");
          }};
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size), "reading NVRTC's output");
  std::string text(size, '\0');
  check(get(program, text.data()), "reading NVRTC's output");
  return text;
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

std::string compile(const std::string& source, int sm, Output output) {
  // Only sm_90a has wgmma, and its PTX would run on no later card.
  const std::string architecture = output == Output::ptx
                                       ? fmt::format("-arch=compute_{}", sm)
                                       : fmt::format("-arch=sm_{}{}", sm, sm == 90 ? "a" : "");
  const char* contraction = source.find(no_contraction) == std::string::npos ? "-fmad=true" : "-fmad=false";
  const std::array options = {architecture.c_str(), "-std=c++20", "-default-device", contraction};
  const std::string key = fmt::format("{} {}\n{}", toolchain_key(), fmt::join(options, " "), source);
  if (std::optional<std::string> cached = read_cached(key)) return std::move(*cached);

  const cuda::Owned<nvrtcProgram> program = make_program(source);
  const nvrtcResult status = nvrtcCompileProgram(program.get(), options.size(), options.data());
  if (status != NVRTC_SUCCESS) {
    throw CudaError(fmt::format("a kernel does not compile for sm_{} ({}):\n{}", sm,
                                nvrtcGetErrorString(status),
                                fetch(program.get(), nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str()));
  }
  std::string code = output == Output::ptx ? fetch(program.get(), nvrtcGetPTXSize, nvrtcGetPTX)
                                           : fetch(program.get(), nvrtcGetCUBINSize, nvrtcGetCUBIN);
  write_cached(key, code);
  return code;
}

}  // namespace snug::jit
