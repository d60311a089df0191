// From source to machine code, through NVRTC and the disk cache.

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <vector>

#include "cuda/api.h"
#include "jit/cuda/toolchain.h"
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

std::string compile(const std::string& source, int sm, Output output) {
  const std::string architecture = fmt::format("-arch={}_{}", output == Output::ptx ? "compute" : "sm", sm);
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
