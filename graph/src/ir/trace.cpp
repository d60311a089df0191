#include "ir/trace.h"

#include <snug/views.h>

#include <algorithm>
#include <atomic>

#include "core/tracer.h"
#include "ir/use_counts.h"

namespace snug::detail {
namespace {

class Recorder final : public Tracer {
 public:
  explicit Recorder(std::optional<Device> device) : device_(device) {}

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    return Storage::symbolic(device, bytes, id_);
  }

  void record(Node node) override {
    const auto name = [&] { return node.op->name(); };
    for (const Tensor& t : node.inputs) require_usable(t, name);
    for (const Tensor& t : node.outputs) require_usable(t, name);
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
    return ir_.inputs.emplace_back(Storage::symbolic(device, bytes, id_, input_alignment), input.spec.dtype,
                                   std::move(layout));
  }

  /// An output needs storage of its own, which the caller then holds.
  void add_output(const Tensor& t) {
    require_usable(t, [] { return std::string("the step's result"); });
    const auto is_input = [&](const Tensor& input) { return input.storage() == t.storage(); };
    const bool is_own =
        t.storage()->trace() == id_ && std::none_of(ir_.inputs.begin(), ir_.inputs.end(), is_input);
    ir_.outputs.push_back(is_own && covers_storage(t) ? t : clone(t));
  }

  Ir finish() {
    uses_.advance();
    return std::move(ir_);
  }

 private:
  template <class Name>
  void require_usable(const Tensor& t, Name name) const {
    if (t.storage()->trace() != id_ && t.storage()->trace() != 0) require_not_escaped(t, id_, name());
    if (device_ && t.device() != device_) {
      throw CaptureError(fmt::format("{} at {}: the {} made at {} is on {}, and the pool is on {}", name(),
                                     SourceLine::last_call().str(), t.spec(), t.storage()->line().str(),
                                     t.device(), *device_));
    }
  }

  static inline std::atomic<uint64_t> traces = 0;

  uint64_t id_ = ++traces;
  std::optional<Device> device_;
  Ir ir_;
  UseCounts uses_;
};

}  // namespace

Ir trace(const FlatStep& step, const std::vector<StepInput>& inputs, std::optional<Device> device) {
  if (Tracer::current().defers()) {
    throw CaptureError(fmt::format("a step cannot capture or plan another, near {}; call it directly",
                                   SourceLine::last_call().str()));
  }
  Recorder recorder(device);
  const TracerScope scope(recorder);
  std::vector<Tensor> arguments;
  arguments.reserve(inputs.size());
  for (const StepInput& input : inputs) arguments.push_back(recorder.add_input(input));
  for (const Tensor& result : step(arguments)) recorder.add_output(result);
  return recorder.finish();
}

}  // namespace snug::detail
