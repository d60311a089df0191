#include "debug/print_launch.h"

#include "cuda/api.h"
#include "memory/buffer.h"

namespace snug::detail {
namespace {

class PrintLaunch final : public Launch {
 public:
  PrintLaunch(Device gpu, int64_t bytes, std::function<void(const void*)> print)
      : host_(Buffer::Pinned{gpu}, bytes), bytes_(bytes), print_(std::move(print)) {}

  void enqueue(const Addresses& at) const override {
    if (bytes_ > 0)
      cuda::check(cudaMemcpyAsync(host_.data(), at.inputs[0], bytes_, cudaMemcpyDeviceToHost, at.stream),
                  "cudaMemcpyAsync");
    cuda::check(cudaLaunchHostFunc(at.stream, on_host, const_cast<PrintLaunch*>(this)), "cudaLaunchHostFunc");
  }

 private:
  static void on_host(void* launch) noexcept {
    const auto& self = *static_cast<const PrintLaunch*>(launch);
    try {
      self.print_(self.host_.data());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "snug: debug_print: %s\n", error.what());
    }
  }

  Buffer host_;
  int64_t bytes_;
  std::function<void(const void*)> print_;
};

}  // namespace

std::unique_ptr<Launch> print_launch(Device gpu, int64_t bytes, std::function<void(const void*)> print) {
  return std::make_unique<PrintLaunch>(gpu, bytes, std::move(print));
}

}  // namespace snug::detail
