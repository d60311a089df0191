#include "verify/kernel_check.h"

#include <snug/views.h>

#include <algorithm>

#include "fusion/pack.h"
#include "verify/compare.h"
#include "verify/host_copy.h"
#include "verify/reference_run.h"
#include "verify/sampling.h"
#include "verify/update_terms.h"

namespace snug::detail {
namespace {

/// A node, or a slice of it, with copies of what its operands held before the launch.
struct Window {
  Node on_device;
  Node before;
};

Window window_on(const Node& node) {
  Window window{node, node};
  transform_operands(window.before, host_copy);
  return window;
}

/// The whole node if the reference can do that within `largest_whole`.
std::vector<Node> slices_of(const Node& node, double largest_whole) {
  // There are up to a dozen samples, and a step may have many such kernels.
  constexpr double samples_per_whole = 128;
  const auto cost = [&](const Operands& operands) { return node.op->reference_cost(operands); };
  const double most_cost = cost(node) <= largest_whole ? largest_whole : largest_whole / samples_per_whole;
  std::vector<Node> slices;
  for (const Operands& slice : sample(node, node.op->parallel_axes(node), cost, most_cost))
    slices.push_back({slice, node.op});
  return slices;
}

std::vector<Window> windows_of(const Node& node, double largest_whole) {
  std::vector<Window> windows;
  for (const Node& slice : slices_of(node, largest_whole)) windows.push_back(window_on(slice));
  return windows;
}

Check check_windows(const std::vector<Window>& windows) {
  Check check;
  for (const Window& window : windows) {
    std::vector<Tensor> got;
    for (const Tensor& t : window.on_device.outputs) got.push_back(host_copy(unbroadcast(t)));
    const auto reference = [&](std::optional<Nudge> nudge) {
      ReferenceRun run(nudge);
      for_each_addressed(window.before, [&](const Tensor& t, bool /*is_output*/) {
        run.set(*t.storage(), bytes_of(t.storage()));
      });
      std::vector<Tensor> results;
      if (!run.run({window.before}, window.before.outputs)) return results;
      for (const Tensor& t : window.before.outputs) results.push_back(unbroadcast(run.get(t)));
      return results;
    };
    const Node& node = window.before;
    const double error = node.op->relative_error(node);
    // A loop's result may jump, and an op that rounds to 16 bits on its way has a wide tolerance already.
    const CompareOptions options{.checks_gain = true,
                                 .spreads_errors = node.op->spreads_errors(),
                                 .follows_terms = !loop::is_loop(node) && error < 2 * epsilon(bf16)};
    const std::vector errors(got.size(), error);
    for (const Check& part : compare(got, reference, errors, options)) absorb(check, part);
  }
  return check;
}

/// A further look at a kernel can fail it, and adds nothing to its counts.
void absorb_verdict(Check& check, const Check& further) {
  absorb(
      check,
      {.share_of_tolerance = further.share_of_tolerance, .got = further.got, .expected = further.expected});
}

PlannedBuffer::Role role_of(const Executable& step, const Tensor& t) {
  if (!t.storage()->is_addressed()) return PlannedBuffer::Role::temporary;
  return step.planned().plan.buffers[step.planned().buffer_of.at(t.storage().get())].role;
}

bool is_callers_floats(const Executable& step, const Tensor& t) {
  const PlannedBuffer::Role role = role_of(step, t);
  return is_inexact(t.dtype()) && (role == PlannedBuffer::Role::state || role == PlannedBuffer::Role::input);
}

/// The outputs of a planned node that are state or inputs of the step, and that it also reads.
std::vector<size_t> updated_outputs(const Executable& step, const Node& node) {
  std::vector<size_t> updated;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const auto is_same = [&](const Tensor& input) { return input.storage() == node.outputs[i].storage(); };
    if (is_callers_floats(step, node.outputs[i]) && std::ranges::any_of(node.inputs, is_same))
      updated.push_back(i);
  }
  return updated;
}

/// Whether a result of the step may be a new value for some of its state or inputs, in place or not.
bool may_be_update(const Executable& step, const Node& node) {
  return std::ranges::any_of(node.outputs, [&](const Tensor& output) {
    return role_of(step, output) != PlannedBuffer::Role::temporary &&
           std::ranges::any_of(node.inputs, [&](const Tensor& input) {
             return is_callers_floats(step, input) && input.dtype() == output.dtype() &&
                    unbroadcast(input).shape() == unbroadcast(output).shape();
           });
  });
}

/// Runs a copy of the loop that stores the terms of its sums. Unlike an update from zero, that shows terms
/// which depend on the state, such as its decay. It leaves the loop's own operands as they are.
Check check_terms(const Node& node, double largest_whole) {
  // The terms need device memory beside the budget, so the sample is small: some thousand elements.
  constexpr double largest_sample = 0x1p22;
  if (!loop::is_loop(node)) return {};
  const auto cost = [&](const Operands& operands) { return node.op->reference_cost(operands); };
  const std::vector<Operands> slices =
      sample(node, node.op->parallel_axes(node), cost, std::min(largest_whole, largest_sample));
  const std::optional<Node> terms = terms_of_sums({slices[slices.size() / 2], node.op});
  if (!terms) return {};
  const Window window = window_on(*terms);
  run(terms->op, terms->inputs, terms->outputs);
  return check_windows({window});
}

}  // namespace

std::vector<Check> check_kernels(const Executable& step, const Bases& bases, NativeStream stream,
                                 const VerifyOptions& options) {
  std::vector<Check> checks;
  for (size_t position = 0; position < step.kernels().size(); ++position) {
    const PreparedKernel& kernel = step.kernels()[position];
    if (kernel.node().outputs.empty()) continue;
    const Addresses at = kernel.addresses(bases, stream);
    const std::vector<Node> planned = loop::unpack(kernel.node());
    const std::vector<Node> parts = loop::unpack(with_addresses(kernel.node(), at, step.device()));
    const size_t first = checks.size();
    std::vector<std::vector<Window>> windows;
    for (size_t i = 0; i < parts.size(); ++i) {
      Check& check = checks.emplace_back(
          Check{fmt::format("kernel {} ({})", position, parts[i].op->name()), parts[i].line});
      for (const Tensor& t : parts[i].outputs) check.elements += unbroadcast(t).size();
      if (may_be_update(step, planned[i]))
        absorb_verdict(check, check_terms(parts[i], options.largest_whole));
      windows.push_back(windows_of(parts[i], options.largest_whole));
    }

    kernel.launch().enqueue(at);

    for (size_t i = 0; i < parts.size(); ++i) {
      Check& check = checks[first + i];
      absorb(check, check_windows(windows[i]));
      check.compared = std::min(check.compared, check.elements);
    }
  }
  return checks;
}

bool has_updates(const Executable& step) {
  return std::ranges::any_of(step.kernels(), [&](const PreparedKernel& kernel) {
    return !updated_outputs(step, kernel.node()).empty();
  });
}

void check_updates_from_zero(const Executable& step, const Bases& bases, NativeStream stream,
                             const VerifyOptions& options, std::vector<Check>& checks) {
  auto next = checks.begin();
  for (const PreparedKernel& kernel : step.kernels()) {
    if (kernel.node().outputs.empty()) continue;
    const Addresses at = kernel.addresses(bases, stream);
    const std::vector<Node> planned = loop::unpack(kernel.node());
    const std::vector<Node> parts = loop::unpack(with_addresses(kernel.node(), at, step.device()));
    std::vector<std::vector<Window>> windows(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::vector<size_t> updated = updated_outputs(step, planned[i]);
      for (const size_t output : updated) unbroadcast(parts[i].outputs[output]).assign(0);
      if (!updated.empty()) windows[i] = windows_of(parts[i], options.largest_whole);
    }

    kernel.launch().enqueue(at);

    for (const std::vector<Window>& of_part : windows) absorb_verdict(*next++, check_windows(of_part));
  }
}

}  // namespace snug::detail
