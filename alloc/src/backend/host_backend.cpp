#include <fmt/format.h>
#include <snug/bytes.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "backend/backend.h"

namespace snug::detail {
namespace {

class HostBackend final : public Backend {
 public:
  void* allocate(int64_t bytes, NativeStream /*stream*/) override { return allocate_pinned(bytes); }
  void free(void* data, NativeStream /*stream*/) noexcept override { free_pinned(data); }
  int64_t idle_bytes() override { return 0; }
  void trim() override {}
  Usage usage() override { return {}; }

  void* allocate_pinned(int64_t bytes) override {
    // The system may grant more than it has, and kill the process when the pages are touched.
    return bytes > physical_bytes_ ? nullptr : std::aligned_alloc(256, round_up(bytes, 256));
  }
  void free_pinned(void* data) noexcept override { std::free(data); }

  std::byte* reserve_range(int64_t bytes) override {
    void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr): the system's macro
      throw OutOfMemory(fmt::format("cpu: cannot reserve {} of addresses", format_bytes(bytes)), bytes, 0);
    }
    return static_cast<std::byte*>(start);
  }
  void release_range(std::byte* start, int64_t bytes) noexcept override { munmap(start, bytes); }
  bool map(std::byte* start, int64_t bytes) override {
    return bytes <= physical_bytes_ && mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0;
  }
  void unmap(std::byte* start, int64_t bytes) noexcept override {
    madvise(start, bytes, MADV_DONTNEED);
    mprotect(start, bytes, PROT_NONE);
  }
  int64_t page_bytes() override { return sysconf(_SC_PAGESIZE); }

  std::shared_ptr<CUstream_st> default_stream() override { return nullptr; }
  std::shared_ptr<CUstream_st> new_stream() override { return nullptr; }
  Event record(NativeStream /*stream*/) override { return nullptr; }
  void wait(NativeStream /*stream*/, const Event& /*event*/) override {}
  void wait_on_host(const Event& /*event*/) override {}
  void synchronize(NativeStream /*stream*/) override {}
  double time_ms(const std::function<void()>& work, NativeStream /*stream*/) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  void copy(void* to, const void* from, int64_t bytes, NativeStream /*stream*/) override {
    std::memmove(to, from, bytes);
  }

  IndexFault& index_fault() override { return fault_; }

 private:
  int64_t physical_bytes_ = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  IndexFault fault_;
};

}  // namespace

Backend& host_backend() {
  static auto* const host = new HostBackend;
  return *host;
}

}  // namespace snug::detail
