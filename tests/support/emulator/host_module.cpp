#include "support/emulator/host_module.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <set>
#include <sstream>

#include "core/lru_cache.h"
#include "jit/disk_cache.h"
#include "jit/kernel_files.h"
#include "support/emulator/scheduler.h"
#include "support/files.h"

namespace snug::test {
namespace {

// Nothing is linked: the maths comes from the test program, and the sanitizers' handlers from cuda_shim.cuh.
constexpr std::string_view flags =
    "-std=c++20 -Og -w -shared -fPIC -nostdlib -nostdinc -fvisibility=hidden -fno-exceptions -fno-rtti "
    "-fno-threadsafe-statics -fno-strict-aliasing -fwrapv -fno-math-errno -fsanitize=alignment,bounds -pipe";

std::string kernel_file(const std::string& path) {
  const auto replacement = std::filesystem::path(SNUG_DEVICE_FILES) / path;
  if (exists(replacement)) return read_file(replacement);
  for (const jit::KernelFile& file : jit::kernel_files()) {
    if (file.path == path) return std::string(file.text);
  }
  throw CudaError("emulator: no kernel file is named " + path);
}

/// Pastes each included file in once, so that the text alone is a key for the cache.
std::string with_includes(const std::string& path, const std::string& text, std::set<std::string>& seen) {
  constexpr std::string_view directive = "#include \"";
  std::string whole = fmt::format("#line 1 \"{}\"\n", path);
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (!line.starts_with(directive)) {
      whole += line + '\n';
      continue;
    }
    const std::string name =
        line.substr(directive.size(), line.find('"', directive.size()) - directive.size());
    if (seen.insert(name).second) whole += with_includes(name, kernel_file(name), seen);
    whole += fmt::format("#line {} \"{}\"\n", number + 1, path);
  }
  return whole;
}

std::string compile(const std::string& source) {
  const std::string command = fmt::format("'{}' {}", SNUG_HOST_COMPILER, flags);
  const std::string key = fmt::format("{} {}\n{}", command, __VERSION__, source);
  if (std::optional<std::string> cached = jit::read_cached(key)) return std::move(*cached);

  const TemporaryFolder folder;
  write_file(folder / "kernel.cpp", source);
  const std::string line =
      fmt::format("cd '{}' && {} kernel.cpp -o kernel.so 2>log", folder.path().string(), command);
  if (std::system(line.c_str()) != 0) {
    throw CudaError("emulator: a kernel does not compile:\n" + read_file(folder / "log"));
  }
  std::string library = read_file(folder / "kernel.so");
  jit::write_cached(key, library);
  return library;
}

/// `__shared__` variables are thread-local, so they are the library's block of such data around `anchor`.
std::span<std::byte> static_shared_memory(void* anchor) {
  struct Search {
    std::byte* anchor;
    std::span<std::byte> found;
  } search{static_cast<std::byte*>(anchor), {}};
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* context) {
    auto& [wanted, found] = *static_cast<Search*>(context);
    auto* const start = static_cast<std::byte*>(library->dlpi_tls_data);
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type == PT_TLS && start != nullptr && wanted >= start &&
          wanted < start + segment.p_memsz) {
        found = {start, segment.p_memsz};
      }
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

class HostKernel final : public jit::Kernel {
 public:
  HostKernel(const std::string& source, std::string name, GpuInfo gpu)
      : name_(std::move(name)), gpu_(std::move(gpu)) {
    std::set<std::string> seen;
    const std::string whole = fmt::format("#define __CUDA_ARCH__ {}0\n{}{}SNUG_ENTRY_POINTS({})\n", gpu_.sm,
                                          with_includes("", "#include \"cuda_shim.cuh\"", seen),
                                          with_includes("snug.cu", source, seen), name_);
    // The loader takes a name that it has seen before for the same library.
    static std::atomic<int64_t> libraries = 0;
    const TemporaryFolder folder;
    const std::filesystem::path path = folder / fmt::format("{}.so", libraries++);
    write_file(path, compile(whole));
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) throw CudaError(fmt::format("emulator: {}", dlerror()));
    library_.reset(library, dlclose);
    run_thread_ = reinterpret_cast<ThreadEntry>(dlsym(library, "snug_run_thread"));
    shared_anchor_ = reinterpret_cast<void* (*)()>(dlsym(library, "snug_shared_anchor"));
  }

  void launch_with(const jit::Grid& grid, NativeStream /*stream*/, void** arguments) const override {
    const std::span<std::byte> fixed = static_shared_memory(shared_anchor_());
    const int64_t fixed_bytes = std::ssize(fixed) - 1;  // Less the anchor.
    if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 || grid.threads > 1024 ||
        fixed_bytes / 16 * 16 + grid.shared_bytes > gpu_.shared_memory_per_block) {
      throw CudaError(
          fmt::format("emulator: sm_{} cannot launch {} as {} blocks of {} threads, with {} + {} "
                      "bytes of shared memory",
                      gpu_.sm, name_, grid.blocks, grid.threads, fixed_bytes, grid.shared_bytes));
    }
    run_grid({name_, run_thread_, arguments, grid, fixed});
  }

  int resident_blocks(int threads, int64_t shared_bytes) const override {
    return estimate_resident_blocks(gpu_, threads, shared_bytes);
  }

 private:
  std::string name_;
  GpuInfo gpu_;
  std::shared_ptr<void> library_;
  ThreadEntry run_thread_ = nullptr;
  void* (*shared_anchor_)() = nullptr;
};

class HostModule final : public jit::Module {
 public:
  HostModule(std::string source, GpuInfo gpu) : source_(std::move(source)), gpu_(std::move(gpu)) {}

  std::shared_ptr<const jit::Kernel> kernel(const std::string& name) const override {
    static detail::LruCache<const HostKernel> kernels(256);
    return kernels.get(fmt::format("{} {} {}\n{}", gpu_.sm, gpu_.shared_memory_per_block, name, source_),
                       [&] { return std::make_shared<HostKernel>(source_, name, gpu_); });
  }

 private:
  std::string source_;
  GpuInfo gpu_;
};

}  // namespace

std::shared_ptr<const jit::Module> host_module(const std::string& source, const GpuInfo& gpu) {
  return std::make_shared<HostModule>(source, gpu);
}

int estimate_resident_blocks(const GpuInfo& gpu, int threads, int64_t shared_bytes) {
  const int by_threads = (gpu.sm == 75 ? 1024 : gpu.sm == 89 ? 1536 : 2048) / threads;
  const int64_t by_memory = gpu.shared_memory_per_block / std::max<int64_t>(shared_bytes, 1);
  return static_cast<int>(std::min<int64_t>({by_threads, by_memory, 16}));
}

}  // namespace snug::test
