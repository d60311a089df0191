#include <snug/custom.h>

#include "jit/module.h"

namespace snug {
namespace {

/// A launch with other arguments than the function takes would read past them, so the compiler compares the
/// two.
std::string checked_source(const KernelCall& call, size_t pointers) {
  // The line number is reset so that the compiler's messages give the user's own.
  return fmt::format(
      "#include \"custom/signature.cuh\"\n#line 1\n{0}\n"
      "static_assert(snug_signature::takes<decltype({1}), {2}, {3}>, "
      "\"{1} must take {2} pointer(s) and then {3} i64\");\n",
      call.source, call.name, pointers, call.numbers.size());
}

class KernelLaunch final : public Launch {
 public:
  KernelLaunch(const KernelCall& call, size_t operands, const Target& target)
      // The user's kernel does not know to wait for the one before it.
      : grid_{.blocks = call.blocks,
              .threads = call.threads,
              .shared_bytes = call.shared_bytes,
              .may_start_early = false},
        numbers_(call.numbers),
        has_workspace_(target.workspace > 0),
        kernel_(
            jit::load(checked_source(call, operands + (has_workspace_ ? 1 : 0)), target)->kernel(call.name)) {
  }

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

std::unique_ptr<Launch> prepare_kernel(const KernelCall& call, const Operands& operands,
                                       const Target& target) {
  const auto require = [&](std::string_view what, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most)
      throw Error(fmt::format("the kernel {} has {} {}, and a GPU takes {} to {}", call.name, value, what,
                              least, most));
  };
  require("blocks", call.blocks, 1, INT32_MAX);
  require("threads", call.threads, 1, 1024);
  require("bytes of shared memory", call.shared_bytes, 0, target.gpu.shared_memory_per_block);
  return std::make_unique<KernelLaunch>(call, operands.inputs.size() + operands.outputs.size(), target);
}

}  // namespace snug
