#include "runtime/pool_memory.h"

#include <algorithm>

#include "core/live_tensors.h"
#include "report/text.h"
#include "runtime/unclaimed.h"

namespace snug::detail {
namespace {

using Role = PlannedBuffer::Role;

void append_output_sizes(const PlannedStep& step, std::vector<int64_t>& sizes) {
  // A plan lists its inputs first, and then its outputs.
  for (size_t i = step.ir.inputs.size();
       i < step.plan.buffers.size() && step.plan.buffers[i].role == Role::output; ++i) {
    sizes.push_back(step.plan.buffers[i].bytes);
  }
}

std::string describe_bound_state(const PlannedStep& step) {
  int64_t bytes = 0;
  for (size_t i = 0; i < step.storages.size(); ++i) {
    const PlannedBuffer& buffer = step.plan.buffers[i];
    bytes += buffer.role == Role::state && !step.storages[i]->is_movable() ? buffer.bytes : 0;
  }
  if (bytes == 0) return {};
  return fmt::format(
      " {} of that state cannot move to the host: a live graph uses it or returned it, or the program has "
      "its address.",
      format_bytes(bytes));
}

}  // namespace

int64_t PoolMemory::largest(int64_t Plan::*bytes) const {
  int64_t most = 0;
  for (const PlannedStep* step : steps_) most = std::max(most, step->plan.*bytes);
  return most;
}

int64_t PoolMemory::need_with(const PlannedStep& step) const {
  int64_t need = state_bytes_ + outputs_.held_bytes();
  for (size_t i = 0; i < step.storages.size(); ++i) {
    const PlannedBuffer& buffer = step.plan.buffers[i];
    if (buffer.role == Role::state && !state_.contains(step.storages[i].get())) need += buffer.bytes;
  }
  for (const auto bytes : {&Plan::arena, &Plan::inputs, &Plan::outputs})
    need = checked_add(need, std::max(largest(bytes), step.plan.*bytes));
  return need;
}

Need PoolMemory::need() const {
  return {[this](const PlannedStep& step) { return need_with(step); },
          [this](const PlannedStep& step) { return host_.need_with(step); }};
}

PoolOptions PoolMemory::next_options() const {
  PoolOptions options = options_;
  if (options.budget != unlimited) options.budget -= std::min(room_to_leave_, options.budget);
  return options;
}

int64_t PoolMemory::budget_for(const PlannedStep& step, int64_t need) const {
  const int64_t outside_arena = need - std::max(largest(&Plan::arena), step.plan.arena);
  for (const PlannedStep* earlier : steps_) {
    // A step that was made to fit takes more of a larger budget, and leaves no more room than it does now.
    const Plan& plan = earlier->plan;
    const int64_t added = outside_arena - (plan.peak - plan.arena);
    if (!plan.measures.empty() && added > 0)
      need = std::max(need, checked_add(plan.unconstrained_peak, added));
  }
  return need;
}

void PoolMemory::add(const PlannedStep& step, const std::vector<StepInput>& inputs) {
  const Plan& plan = step.plan;
  const auto details = [&] {
    return fmt::format(
        "The step needs state {} + inputs {} + outputs {} + arena {}.{} The largest at its peak:{}",
        format_bytes(plan.state), format_bytes(plan.inputs), format_bytes(plan.outputs),
        format_bytes(plan.arena),
        describe_host(plan, " ") + (options_.host_budget > 0 ? describe_bound_state(step) : ""),
        buffers_at_peak(plan));
  };
  const int64_t need = need_with(step), host_need = host_.need_with(step);
  if (need > options_.budget) {
    const int64_t budget = budget_for(step, need);
    const char* const advice =
        budget > need
            ? "\nAn earlier step was made to fit this budget, and would fill a larger one too. If this "
              "step is captured first, that one is fitted to the room that is left. Or call leave_room "
              "before that capture."
            : "";
    throw OverBudget(
        fmt::format("capture: with this step the pool needs {} ({} bytes), and its budget is {}. {}{}",
                    format_bytes(need), need, format_bytes(options_.budget), details(), advice),
        budget, options_.budget, 0);
  }
  if (host_need > options_.host_budget) {
    throw OutOfMemory(
        fmt::format(
            "capture: another graph keeps this step's state in host memory, so the pool needs {} ({} bytes) "
            "there, and its host budget is {}",
            format_bytes(host_need), host_need, format_bytes(options_.host_budget)),
        host_need, options_.host_budget);
  }
  if (is_pinned() && arena_.moves_to_grow(plan.arena)) {
    throw OutOfMemory(
        fmt::format(
            "capture: no addresses could be reserved for this pool, so its arena must move to grow to {}, "
            "and an EmbeddedStep uses it. Capture this step before embedding any",
            format_bytes(plan.arena)),
        plan.arena, arena_.size());
  }
  // Such as the weights of the pool's next graph.
  if (options_.host_budget > 0) {
    StorageSet used;
    for (const std::shared_ptr<Storage>& storage : step.storages) used.insert(storage.get());
    for (const StepInput& input : inputs) {
      if (input.example.defined()) used.insert(input.example.storage().get());
    }
    unclaimed_ =
        spill_unclaimed(options_, used, device_, options_.budget - need, options_.host_budget - host_need);
  }
  host_.add(step, options_.host_budget);
  steps_.push_back(&step);
  try {
    recount();
    arena_.grow(arena_bytes_);
    take_outputs(step, {});
  } catch (const OutOfMemory& error) {
    remove(step);
    throw OutOfMemory(
        fmt::format(
            "capture: {}. {}\nWith a budget that the device has room for, the pool makes the step smaller.",
            error.what(), details()),
        error.needed(), error.limit());
  } catch (...) {
    remove(step);
    throw;
  }
}

void PoolMemory::remove(const PlannedStep& step) noexcept {
  std::erase(steps_, &step);
  host_.remove(step);
  try {
    recount();
    if (is_pinned() || arena_.size() == 0) return;
    arena_.hazards().wait(Stream::default_for(Device::cpu()), true);  // The device knows no caller's stream.
    // The arena shrinks only by the steps in which it grew. It holds nothing between replays, so it can start
    // anew.
    arena_.shrink(arena_bytes_);
    if (arena_.size() - arena_bytes_ >= 2_MiB) arena_.shrink(0);
    arena_.grow(arena_bytes_);
  } catch (const std::exception& error) {
    fmt::print(stderr,
               "snug: a pool could not take its memory back, and will try again at its next replay: {}\n",
               error.what());
  }
}

void PoolMemory::recount() {
  state_.clear();
  state_bytes_ = 0;
  std::vector<int64_t> output_sizes;
  for (const PlannedStep* step : steps_) {
    append_output_sizes(*step, output_sizes);
    for (size_t i = 0; i < step->storages.size(); ++i) {
      const PlannedBuffer& buffer = step->plan.buffers[i];
      if (buffer.role == Role::state && state_.insert(step->storages[i].get()).second)
        state_bytes_ += buffer.bytes;
    }
  }
  arena_bytes_ = largest(&Plan::arena);
  outputs_.keep_for(output_sizes);
  outputs_.shrink_to(options_.budget - arena_bytes_ - state_bytes_ - largest(&Plan::inputs));
}

std::vector<OutputCache::BufferPtr> PoolMemory::take_outputs(const PlannedStep& step,
                                                             const std::vector<Tensor>& inputs) {
  int64_t limit = options_.budget - arena_bytes_ - state_bytes_ - largest(&Plan::inputs);
  const std::unordered_set<const Buffer*> owned = outputs_.owned();
  for (size_t i = 0; i < inputs.size(); ++i) {
    // An output that comes back as an input must not count twice.
    if (owned.contains(inputs[i].storage()->buffer())) limit += step.plan.buffers[i].bytes;
  }
  std::vector<int64_t> sizes;
  append_output_sizes(step, sizes);
  return outputs_.take(sizes, limit);
}

void PoolMemory::release() {
  if (is_pinned()) throw Error("release: an EmbeddedStep still uses this pool's arena");
  arena_.hazards().drain(device_);
  arena_.shrink(0);
  outputs_.shrink_to(0);
  release_cached_memory(device_);
}

void PoolMemory::restore_arena() {
  try {
    arena_.grow(arena_bytes_);
  } catch (const OutOfMemory& error) {
    throw with_live_tensors(error, device_);
  }
}

void PoolMemory::restore() {
  restore_arena();
  for (const PlannedStep* step : steps_) take_outputs(*step, {});
}

PoolStats PoolMemory::stats() const {
  PoolStats stats{.reserved = arena_.size(),
                  .arena = arena_bytes_,
                  .state = state_bytes_,
                  .inputs = largest(&Plan::inputs),
                  .outputs = outputs_.bytes(),
                  .budget = options_.budget,
                  .driver_overhead = driver_overhead_,
                  .graphs = std::ssize(steps_),
                  .host_state = host_.state_bytes(),
                  .host_arena = host_.arena_bytes(),
                  .host_budget = options_.host_budget};
  stats.host_total = stats.host_state + stats.host_arena;
  stats.total = stats.arena + stats.state + stats.inputs + stats.outputs;
  return stats;
}

}  // namespace snug::detail
