#include "planner/planner.h"

#include "ir/trace.h"
#include "loop/pack.h"
#include "passes/passes.h"
#include "planner/placement.h"

namespace snug::detail {
namespace {

using Role = PlannedBuffer::Role;

/// Adds the storage of `t`, unless it is there, and returns its buffer.
PlannedBuffer& buffer_for(PlannedStep& step, const Tensor& t, Role role,
                          const std::function<std::string()>& name, int64_t first) {
  const Storage& storage = *t.storage();
  const auto [entry, is_new] = step.buffer_of.try_emplace(&storage, step.plan.buffers.size());
  if (is_new) {
    step.plan.buffers.push_back({.role = role,
                                 .name = storage.name().empty() ? name() : storage.name(),
                                 .line = role == Role::input ? SourceLine() : storage.line(),
                                 .bytes = round_up(storage.bytes(), allocation_alignment),
                                 .first = first,
                                 .last = first});
    step.storages.push_back(t.storage());
  }
  return step.plan.buffers[entry->second];
}

void list_buffers(PlannedStep& step, const WorkspaceLimits& limits) {
  const Ir& ir = step.ir;
  for (size_t i = 0; i < ir.inputs.size(); ++i)
    buffer_for(
        step, ir.inputs[i], Role::input, [&] { return fmt::format("input {}", i); }, 0);
  for (size_t i = 0; i < ir.outputs.size(); ++i)
    buffer_for(
        step, ir.outputs[i], Role::output, [&] { return fmt::format("output {}", i); }, 0);

  for (int64_t position = 0; position < std::ssize(ir.nodes); ++position) {
    const Node& node = ir.nodes[position];
    step.plan.kernels.push_back({node.op->name(), node.line});
    for (const Node& part : loop::unpack(node)) {
      for_each_addressed(part, [&](const Tensor& t, bool /*is_output*/) {
        const bool is_closed_over = is_state(*t.storage());
        const auto name = [&] { return is_closed_over ? std::string() : part.op->name(); };
        buffer_for(step, t, is_closed_over ? Role::state : Role::temporary, name, position).last = position;
      });
    }
    const int64_t bytes = round_up(node.op->workspace(node, limits), allocation_alignment);
    step.workspace_of.push_back(bytes > 0 ? std::optional(step.plan.buffers.size()) : std::nullopt);
    if (bytes == 0) continue;
    step.plan.buffers.push_back({Role::workspace,
                                 step.plan.kernels.back().name,
                                 {{bytes}, u8},
                                 node.line,
                                 bytes,
                                 -1,
                                 position,
                                 position});
    step.storages.emplace_back();
  }
}

void place_buffers(Plan& plan) {
  std::vector<Block> blocks;
  std::vector<PlannedBuffer*> in_arena;
  for (PlannedBuffer& buffer : plan.buffers) {
    if (buffer.role == Role::temporary || buffer.role == Role::workspace) {
      blocks.push_back({buffer.bytes, buffer.first, buffer.last});
      in_arena.push_back(&buffer);
    } else {
      int64_t& total = buffer.role == Role::state   ? plan.state
                       : buffer.role == Role::input ? plan.inputs
                                                    : plan.outputs;
      total = checked_add(total, buffer.bytes);
    }
  }
  const Placement placement = place(blocks);
  for (size_t i = 0; i < in_arena.size(); ++i) in_arena[i]->offset = placement.offsets[i];
  const int64_t fixed = checked_add(plan.state, checked_add(plan.inputs, plan.outputs));
  plan.arena = placement.size;
  plan.peak = checked_add(fixed, placement.size);
  plan.lower_bound = fixed + placement.lower_bound;
}

/// Each storage as the step first saw it. The passes merge and reorder axes, which would make it hard to
/// recognise.
std::unordered_map<const Storage*, Spec> specs_of(const Ir& traced) {
  std::unordered_map<const Storage*, Spec> specs;
  const auto note = [&](const Tensor& t, bool /*is_output*/) {
    const Storage& storage = *t.storage();
    if (specs.contains(&storage)) return;
    const Shape flat = {storage.bytes() / itemsize(t.dtype())};
    specs[&storage] = {covers_storage(t) ? unbroadcast(t).shape() : flat, t.dtype()};
  };
  for_each_addressed({traced.inputs, traced.outputs}, note);
  for (const Node& node : traced.nodes) for_each_addressed(node, note);
  return specs;
}

PlannedStep plan_within(const Ir& ir, const WorkspaceLimits& limits) {
  PlannedStep step{.ir = ir};
  list_buffers(step, limits);
  place_buffers(step.plan);
  return step;
}

}  // namespace

void check_options(const PoolOptions& options) {
  if (std::min({options.budget, options.gemm_workspace, options.fft_workspace, options.conv_workspace}) < 0) {
    throw Error("a pool's budget and workspace limits cannot be negative");
  }
}

PlannedStep plan_ir(const Ir& traced, const PoolOptions& options,
                    const std::function<bool(const PlannedStep&)>& fits) {
  WorkspaceLimits limits{options.gemm_workspace, options.fft_workspace, options.conv_workspace};
  const Ir ir = options.optimize ? optimize(traced) : traced;

  PlannedStep smallest = plan_within(ir, limits);
  while (!fits(smallest) && std::max({limits.gemm, limits.fft, limits.conv}) > 0) {
    const int64_t largest = std::min(std::max({limits.gemm, limits.fft, limits.conv}), smallest.plan.arena);
    const int64_t cap = largest > 64_KiB ? largest / 2 : 0;
    limits = {std::min(limits.gemm, cap), std::min(limits.fft, cap), std::min(limits.conv, cap)};
    PlannedStep leaner = plan_within(ir, limits);
    if (leaner.plan.peak < smallest.plan.peak) smallest = std::move(leaner);
  }
  const std::unordered_map<const Storage*, Spec> specs = specs_of(traced);
  for (const auto& [storage, buffer] : smallest.buffer_of)
    smallest.plan.buffers[buffer].spec = specs.at(storage);
  return smallest;
}

Plan plan_step(const PoolOptions& options, const FlatStep& step, const std::vector<StepInput>& inputs) {
  check_options(options);
  const auto fits = [&](const PlannedStep& planned) { return planned.plan.peak <= options.budget; };
  return plan_ir(trace(step, inputs, {}), options, fits).plan;
}

}  // namespace snug::detail
