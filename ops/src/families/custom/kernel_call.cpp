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

  const bool has_workspace = target.workspace > 0;
  const size_t pointer_count = operands.inputs.size() + operands.outputs.size() + (has_workspace ? 1 : 0);
  const auto kernel = jit::load(checked_source(call, pointer_count), target)->kernel(call.name);
  // The user's kernel does not know to wait for the one before it.
  const jit::Grid grid{.blocks = call.blocks,
                       .threads = call.threads,
                       .shared_bytes = call.shared_bytes,
                       .may_start_early = false};
  return jit::make_launch([=, given = call.numbers](const Addresses& at) {
    std::vector<void*> pointers = at.inputs;
    pointers.insert(pointers.end(), at.outputs.begin(), at.outputs.end());
    if (has_workspace) pointers.push_back(at.workspace);
    std::vector<int64_t> numbers = given;
    std::vector<void*> arguments;
    for (void*& pointer : pointers) arguments.push_back(&pointer);
    for (int64_t& number : numbers) arguments.push_back(&number);
    kernel->launch_with(grid, at.stream, arguments.data());
  });
}

}  // namespace snug
