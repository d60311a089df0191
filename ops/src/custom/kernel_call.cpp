#include <snug/custom.h>

#include "jit/module.h"

namespace snug {
namespace {

class KernelLaunch final : public Launch {
 public:
  KernelLaunch(KernelCall call, const Target& target)
      // The user's kernel does not know to wait for the one before it.
      : grid_{.blocks = call.blocks,
              .threads = call.threads,
              .shared_bytes = call.shared_bytes,
              .may_start_early = false},
        numbers_(std::move(call.numbers)),
        has_workspace_(target.workspace > 0),
        // So that the compiler's messages give the user's own line numbers.
        kernel_(jit::load("#line 1\n" + call.source, target)->kernel(call.name)) {}

  void enqueue(const Addresses& at) const override {
    std::vector<void*> pointers = at.inputs;
    pointers.insert(pointers.end(), at.outputs.begin(), at.outputs.end());
    if (has_workspace_) pointers.push_back(at.workspace);
    std::vector<int64_t> numbers = numbers_;
    std::vector<void*> arguments;
    for (void*& pointer : pointers) arguments.push_back(&pointer);
    for (int64_t& number : numbers) arguments.push_back(&number);
    kernel_->launch_with(grid_, at.stream, arguments.data());
  }

 private:
  jit::Grid grid_;
  std::vector<int64_t> numbers_;
  bool has_workspace_;
  std::shared_ptr<const jit::Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Launch> prepare_kernel(KernelCall call, const Target& target) {
  const auto require = [&](std::string_view what, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most)
      throw Error(fmt::format("the kernel {} has {} {}, and a GPU takes {} to {}", call.name, value, what,
                              least, most));
  };
  require("blocks", call.blocks, 1, INT32_MAX);
  require("threads", call.threads, 1, 1024);
  require("bytes of shared memory", call.shared_bytes, 0, target.gpu.shared_memory_per_block);
  return std::make_unique<KernelLaunch>(std::move(call), target);
}

}  // namespace snug
