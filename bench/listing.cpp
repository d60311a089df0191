// The only part of the benchmarks that uses the library's internals.

#include "listing.h"

#include <fmt/ranges.h>

#include <unordered_set>

#include "backend/architecture.h"
#include "ir/link_copy.h"
#include "ir/trace.h"
#include "jit/module.h"
#include "planner/planner.h"
#include "runtime/prefetch.h"

namespace bench {
namespace {

using namespace snug;

/// Adds a line to `text` in place of each launch.
class ListedKernel final : public jit::Kernel {
 public:
  ListedKernel(std::string name, std::string& text) : name_(std::move(name)), text_(text) {}

  void launch_with(const jit::Grid& grid, NativeStream /*stream*/, void** /*arguments*/) const override {
    text_ +=
        fmt::format("  launch {}<<<{}, {}, {}>>>\n", name_, grid.blocks, grid.threads, grid.shared_bytes);
  }
  int resident_blocks(int threads, int64_t /*shared_bytes*/) const override { return 1024 / threads; }

 private:
  std::string name_;
  std::string& text_;
};

class ListedModule final : public jit::Module {
 public:
  explicit ListedModule(std::string& text) : text_(text) {}

  std::shared_ptr<const jit::Kernel> kernel(const std::string& name) const override {
    return std::make_shared<ListedKernel>(name, text_);
  }

 private:
  std::string& text_;
};

std::string describe(std::string_view role, const std::vector<Tensor>& operands) {
  std::string text;
  for (const Tensor& t : operands) {
    text += fmt::format("  {} {}[{}] by [{}] at {}\n", role, t.dtype(), fmt::join(t.shape(), ", "),
                        fmt::join(t.strides(), ", "), t.layout().offset);
  }
  return text;
}

}  // namespace

std::string listing(const PoolOptions& options, const detail::FlatStep& step,
                    const std::vector<StepInput>& inputs) {
  const detail::PlannedStep planned = detail::plan_ir(detail::trace(step, inputs, {}), options, {});
  std::string text = fmt::format("step with a peak of {} bytes\n", planned.plan.peak);
  std::unordered_set<std::string> seen;
  jit::set_host_loader([&](const std::string& source, const Target& /*target*/) {
    text += fmt::format("  source {:016x}\n", std::hash<std::string>()(source));
    if (seen.insert(source).second) text += source + "\n";
    return std::make_shared<ListedModule>(text);
  });

  Target target{.gpu = detail::passing_for("sm_90", {"H200", 90, 132, INT64_MAX, 50_MiB})};
  for (size_t position = 0; position < planned.ir.nodes.size(); ++position) {
    const Node& node = planned.ir.nodes[position];
    target.workspace = node.op->workspace(node, planned.limits);
    text += fmt::format("kernel {}: {}, with a workspace of {} bytes\n{}{}", node.op->name(),
                        planned.plan.kernels[position].implementation, target.workspace,
                        describe("in", node.inputs), describe("out", node.outputs));
    if (detail::LinkCopy::of(node) != nullptr) continue;
    // Only a number has an address, from which a launch reads it.
    Addresses at{.outputs = std::vector<void*>(node.outputs.size())};
    for (const Tensor& t : node.inputs)
      at.inputs.push_back(t.storage()->is_addressed() ? nullptr : t.storage()->data());
    const std::vector<Tensor> state = detail::state_to_prefetch(planned, position, target.gpu);
    text += describe("prefetches", state);
    at.inputs.resize(at.inputs.size() + state.size());
    try {
      detail::prepare_prefetching(node, state, target)->enqueue(at);
    } catch (const Error&) {
      text += "  needs a GPU\n";
    }
  }
  jit::set_host_loader({});
  return text;
}

}  // namespace bench
