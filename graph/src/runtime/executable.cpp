#include "runtime/executable.h"

#include <snug/settings.h>
#include <snug/views.h>

#include "core/live_tensors.h"
#include "core/tracer.h"
#include "ir/trace.h"
#include "jit/named_launch.h"
#include "pointwise/write.h"
#include "report/profiler_range.h"

namespace snug::detail {
namespace {

/// What the driver counts as used beyond our own memory.
int64_t driver_overhead(Device device) {
  const MemoryStats stats = memory_stats(device);
  return device.is_cuda() ? stats.driver_used - stats.reserved : 0;
}

}  // namespace

Executable::Executable(std::shared_ptr<PoolMemory> pool, Ir traced, const std::vector<StepInput>& inputs,
                       Agreement& ranks)
    : pool_(std::move(pool)),
      traced_(std::move(traced)),
      aliases_(merge_aliased_state(traced_)),
      group_(ranks.group()) {
  const std::lock_guard lock(pool_->mutex());
  const Need need = pool_->need();
  PlannedStep in_line = plan_ir(traced_, pool_->next_options(), need);
  in_line.plan.budget = pool_->options().budget;
  planned_ = ranks.settle(std::move(in_line), pool_->options().prefetch, need);

  const std::vector<PlannedBuffer>& buffers = planned_.plan.buffers;
  is_written_.resize(buffers.size());
  for (const Node& node : planned_.ir.nodes) {
    for (const Tensor& t : node.outputs) is_written_[planned_.buffer_of.at(t.storage().get())] = true;
  }

  pool_->add(planned_, inputs);
  try {
    state_ = StateMap(traced_);
    bases_.resize(buffers.size());
    host_arena_ = pool_->host_arena_of(planned_);
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].host_offset >= 0) bases_[i] = host_arena_->data() + buffers[i].host_offset;
      if (!planned_.storages[i] || !is_state(*planned_.storages[i])) continue;
      bases_[i] = planned_.storages[i]->data();
      state_buffers_.push_back(i);
    }
    follow_arena();
    const int64_t overhead_before = driver_overhead(device());
    kernels_ = prepare_kernels(planned_, device());
    ranks.conclude();
    record(inputs);
    for (size_t i = 0; i < kernels_.size(); ++i) {
      if (const auto* named = dynamic_cast<const jit::NamedLaunch*>(&kernels_[i].launch()))
        planned_.plan.kernels[i].implementation = named->implementation();
    }
    pool_->count_driver_overhead(std::max<int64_t>(driver_overhead(device()) - overhead_before, 0));
  } catch (...) {
    pool_->remove(planned_);
    throw;
  }
}

Executable::~Executable() {
  const std::lock_guard lock(pool_->mutex());
  try {
    // A replay in flight still needs the kernels' modules and plans.
    pool_->arena().hazards().drain(device());
  } catch (const Error&) {
    // The context is lost, or the process is ending, so nothing is in flight.
  }
  pool_->remove(planned_);
}

void Executable::follow_arena() {
  if (pool_->arena().base() == arena_base_) return;
  arena_base_ = pool_->arena().base();
  const std::vector<PlannedBuffer>& buffers = planned_.plan.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].offset >= 0) bases_[i] = arena_base_ + buffers[i].offset;
  }
}

void Executable::record(const std::vector<StepInput>& inputs) {
  if (!device().is_cuda()) {
    replayer_ = host_replayer(planned_, kernels_);
    return;
  }
  // The graph is recorded with the example inputs. Any real address stands in for the others until the first
  // replay.
  std::optional<Buffer> placeholder;
  std::vector<Tensor> examples(inputs.size());
  std::vector<bool> has_memory(bases_.size(), true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& example = inputs[i].example;
    has_memory[i] = example.defined() && example.device() == device() &&
                    example.storage()->kind() == Storage::Kind::memory && has_captured_layout(i, example);
    if (has_memory[i]) {
      examples[i] = example;
      continue;
    }
    if (!placeholder) placeholder.emplace(device(), 1, "a placeholder");
    bases_[i] = placeholder->data();
  }

  const Stream stream = Stream::current(device());
  StreamUse use(stream);
  const std::vector<OutputCache::BufferPtr> outputs = pool_->take_outputs(planned_, {});
  bind(examples, outputs, use);
  if (pool_->options().tune && !is_deterministic())
    tune(planned_, kernels_, bases_, has_memory, pool_->spare_bytes(), stream);
  use.commit();
  replayer_ = cuda_replayer(planned_, kernels_, bases_, device());
}

void Executable::replay(const Bases& bases, NativeStream stream) const {
  if (group_) group_->transport().check();
  replayer_(bases, stream);
  // This gives each replay the world's timeout.
  if (group_) group_->transport().watch(stream);
}

void Executable::check_inputs(const std::vector<Tensor>& inputs) const {
  if (&Tracer::current() != &Tracer::eager()) {
    throw CaptureError(
        "a graph cannot be replayed inside a step or value_and_grad; call its function there instead");
  }
  if (inputs.size() != traced_.inputs.size()) {
    throw CaptureError(
        fmt::format("replay: the graph takes {} inputs, not {}", traced_.inputs.size(), inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& given = inputs[i];
    const Tensor& expected = traced_.inputs[i];
    require_not_escaped(given, 0, "replay");
    if (given.shape() == expected.shape() && given.dtype() == expected.dtype() && given.device() == device())
      continue;
    const std::string message =
        fmt::format("replay: input {} is {} on {}, but the graph was captured for {} on {}", i, given.spec(),
                    given.device(), expected.spec(), device());
    if (given.shape() != expected.shape()) throw ShapeError(message);
    if (given.dtype() != expected.dtype()) throw TypeError(message);
    throw CaptureError(message);
  }
}

bool Executable::has_captured_layout(size_t input, const Tensor& given) const {
  const Layout& captured = traced_.inputs[input].layout();
  return given.size() == 0 ||
         (given.layout() == Layout{captured.shape, captured.strides, given.layout().offset} &&
          given.alignment() >= input_alignment);
}

std::vector<Tensor> Executable::bindable(const std::vector<Tensor>& inputs) const {
  ViewIndex<std::vector<size_t>> written;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_written_[i]) written[inputs[i]].push_back(i);
  }
  std::vector<Tensor> bound = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // The passes took each input to be memory of its own.
    const auto has_another = [i](const std::vector<size_t>& numbers) {
      return numbers.size() > 1 || numbers[0] != i;
    };
    const bool is_overwritten =
        state_.written.overlaps(inputs[i]) || written.overlaps(inputs[i], has_another);
    if (is_written_[i] && (is_overwritten || state_.read.overlaps(inputs[i]))) {
      throw CaptureError(
          fmt::format("replay: the step writes to input {}, which shares memory with its state or with "
                      "another input that it writes",
                      i));
    }
    if (is_written_[i]) pointwise::require_writable(inputs[i], "replay");
    if (!is_overwritten && has_captured_layout(i, inputs[i])) continue;
    bound[i] =
        with_storage(traced_.inputs[i], Storage::allocate(device(), inputs[i].nbytes())).assign(inputs[i]);
  }
  return bound;
}

void Executable::bind(const std::vector<Tensor>& inputs, const std::vector<OutputCache::BufferPtr>& outputs,
                      StreamUse& use) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    bases_[i] = static_cast<std::byte*>(address_in(inputs[i].storage()->data(), inputs[i]));
    declare(use, *inputs[i].storage(), is_written_[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    bases_[inputs.size() + i] = outputs[i]->data();
    use.write(outputs[i]->hazards());
  }
  for (const size_t i : state_buffers_) declare(use, *planned_.storages[i], is_written_[i]);
  for (const std::shared_ptr<Storage>& alias : aliases_) declare(use, *alias, true);
  use.write(pool_->arena().hazards());
  if (host_arena_ != nullptr) use.write(host_arena_->hazards());
}

std::vector<Tensor> Executable::run(const std::vector<Tensor>& inputs, const StepWork& work) {
  const ProfilerRange range("snug replay");
  check_inputs(inputs);
  const std::vector<Tensor> bound = bindable(inputs);

  const std::lock_guard lock(pool_->mutex());
  pool_->restore_arena();
  follow_arena();
  const std::vector<OutputCache::BufferPtr> buffers = pool_->take_outputs(planned_, inputs);
  const Stream stream = Stream::current(device());
  StreamUse use(stream);
  bind(bound, buffers, use);
  work(bases_, stream.native());
  use.commit();

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_written_[i] && bound[i].storage() != inputs[i].storage()) inputs[i].assign(bound[i]);
  }
  std::vector<std::shared_ptr<Storage>> storages(buffers.size());
  std::vector<Tensor> outputs;
  outputs.reserve(traced_.outputs.size());
  for (const Tensor& t : traced_.outputs) {
    const size_t i = planned_.buffer_of.at(t.storage().get()) - inputs.size();
    if (!storages[i]) {
      storages[i] = Storage::of_buffer(device(), buffers[i], t.storage()->bytes());
      note_live(with_storage(t, storages[i]));
    }
    outputs.push_back(with_storage(t, storages[i]));
  }
  return outputs;
}

}  // namespace snug::detail
