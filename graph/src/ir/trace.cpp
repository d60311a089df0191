#include "ir/trace.h"

#include <snug/views.h>

#include <algorithm>
#include <atomic>

#include "core/tracer.h"
#include "ir/escapes.h"
#include "ir/use_counts.h"

namespace snug::detail {
namespace {

/// One call of a step.
struct Trace {
  Ir ir;
  uint64_t id = 0;
  bool has_escape = false;
};

/// What a further call may take from those before it.
struct Inheritance {
  /// The traces of those calls.
  std::vector<uint64_t> traces;
  /// Their storages that it may read.
  StorageSet constants;
};

class Recorder final : public Tracer {
 public:
  Recorder(std::optional<Device> device, const Inheritance& inheritance)
      : device_(device), inheritance_(inheritance) {}

  uint64_t id() const { return id_; }

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    return EscapeWatch::note(Storage::symbolic(device, bytes, id_));
  }

  void record(Node node) override {
    const auto name = [&] { return node.op->name(); };
    for (const Tensor& t : node.inputs) require_usable(t, false, name);
    for (const Tensor& t : node.outputs) require_usable(t, true, name);
    ir_.nodes.push_back(std::move(node));
  }

  bool defers() const override { return true; }

  void require_values(const Tensor& tensor, std::string_view action) const override {
    // State has values now, but a replay would go on using the ones that were read here.
    if (tensor.storage()->trace() != id_ && tensor.device() != device_)
      return eager().require_values(tensor, action);
    throw CaptureError(fmt::format(
        "{} at {} cannot be captured: the step is traced once, without values, and a replay does not return "
        "to the "
        "host. Return the tensor from the step, choose with where(), or look at it with debug_print()",
        action, SourceLine::last_call().str()));
  }

  int64_t count_use(const Tensor& counter) override { return uses_.count(counter); }

  Tensor add_input(const StepInput& input) {
    const Tensor& example = input.example;
    Layout layout = Layout::contiguous(input.spec.shape);
    // A transposed example is captured as it is, so that tensors like it are bound without a copy.
    if (example.defined() && !example.is_contiguous() && example.layout().is_dense())
      layout.strides = example.strides();
    const Device device = device_.value_or(example.defined() ? example.device() : default_device());
    const int64_t bytes = checked_mul(element_count(layout.shape), itemsize(input.spec.dtype));
    auto storage = EscapeWatch::note(Storage::symbolic(device, bytes, id_, input_alignment));
    inputs_.insert(storage.get());
    return ir_.inputs.emplace_back(std::move(storage), input.spec.dtype, std::move(layout));
  }

  /// An output needs storage of its own, which the caller then holds.
  void add_output(const Tensor& t) {
    require_usable(t, false, [] { return std::string("the step's result"); });
    const bool is_own = t.storage()->trace() == id_ && !inputs_.contains(t.storage().get());
    ir_.outputs.push_back(is_own && covers_storage(t) ? t : clone(t));
  }

  Ir finish() {
    uses_.advance();
    return std::move(ir_);
  }

 private:
  template <class Name>
  void require_usable(const Tensor& t, bool is_written, Name name) const {
    if (t.storage()->trace() != id_ && t.storage()->trace() != 0) require_inherited(t, is_written, name());
    if (device_ && t.device() != device_) {
      throw CaptureError(fmt::format("{} at {}: the {} made at {} is on {}, and the pool is on {}", name(),
                                     SourceLine::last_call().str(), t.spec(), t.storage()->line().str(),
                                     t.device(), *device_));
    }
  }

  void require_inherited(const Tensor& t, bool is_written, std::string_view action) const {
    const Storage& storage = *t.storage();
    if (std::ranges::count(inheritance_.traces, storage.trace()) == 0)
      return require_not_escaped(t, id_, action);
    if (!is_written && inheritance_.constants.contains(&storage)) return;
    throw CaptureError(
        fmt::format("the step keeps the {} made at {} for its next call, where {} at {} needs it. A replay "
                    "runs none of the step's C++, so it would start from the same values each time. Make the "
                    "tensor before the capture, and use assign to change it: w.assign(w - g) for w = w - g",
                    t.spec(), storage.line().str(), action, SourceLine::last_call().str()));
  }

  static inline std::atomic<uint64_t> traces = 0;

  uint64_t id_ = ++traces;
  std::optional<Device> device_;
  const Inheritance& inheritance_;
  Ir ir_;
  StorageSet inputs_;
  UseCounts uses_;
};

Trace call_once(const FlatStep& step, const std::vector<StepInput>& inputs, std::optional<Device> device,
                const Inheritance& inheritance) {
  const EscapeWatch watch;
  Trace trace;
  {
    Recorder recorder(device, inheritance);
    const TracerScope scope(recorder);
    std::vector<Tensor> arguments;
    arguments.reserve(inputs.size());
    for (const StepInput& input : inputs) arguments.push_back(recorder.add_input(input));
    for (const Tensor& result : step(arguments)) recorder.add_output(result);
    trace = {recorder.finish(), recorder.id()};
  }
  trace.has_escape = watch.finds_escape(trace.ir);
  return trace;
}

bool reads_from(const Ir& ir, uint64_t trace) {
  const auto is_from = [&](const Tensor& t) { return t.storage()->trace() == trace; };
  return std::ranges::any_of(ir.nodes,
                             [&](const Node& node) { return std::ranges::any_of(node.inputs, is_from); });
}

/// Throws CaptureError if a further call would depend on what escaped from the `first`. Only making that call
/// tells state from a tensor that is kept to be looked at. A constant that is made once, such as a table, is
/// no state, as each replay makes it again.
void refuse_kept_state(const Trace& first, const std::function<Trace(const Inheritance&)>& call_again) {
  Inheritance inheritance{{first.id}, constants_of(first.ir)};
  try {
    const Trace second = call_again(inheritance);
    if (!second.has_escape || !reads_from(second.ir, first.id)) return;
    // A count is a constant too after one call, but each call leaves another.
    inheritance.traces.push_back(second.id);
    call_again(inheritance);
  } catch (const CaptureError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    // The step cannot be called again, so there is no result for a replay to differ from.
  }
}

}  // namespace

Ir trace(const FlatStep& step, const std::vector<StepInput>& inputs, std::optional<Device> device) {
  if (Tracer::current().defers()) {
    throw CaptureError(fmt::format("a step cannot capture or plan another, near {}; call it directly",
                                   SourceLine::last_call().str()));
  }
  const auto call = [&](const Inheritance& inheritance) {
    return call_once(step, inputs, device, inheritance);
  };
  Trace first = call({});
  if (first.has_escape) refuse_kept_state(first, call);
  return std::move(first.ir);
}

}  // namespace snug::detail
