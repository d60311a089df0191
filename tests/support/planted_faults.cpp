#include "support/planted_faults.h"

#include <snug/snug.h>

#include "codegen/expression.h"
#include "core/storage.h"
#include "jit/module.h"
#include "runtime/kernels.h"

namespace snug::test {
namespace {

constexpr std::string_view kernels = R"(
extern "C" __global__ void keep(const T* out, T* old) {
  await_inputs();
  const u32 i = blockIdx.x * 256 + threadIdx.x;
  if (i < count) old[i] = out[offset(i)];
}
extern "C" __global__ void spoil(T* out, const T* old, f64* fault, f64 position) {
  await_inputs();
  const u32 i = blockIdx.x * 256 + threadIdx.x;
  if (i >= count || fault[0] != position) return;
  const f64 right = cast<f64>(out[offset(i)]), from = cast<f64>(old[i]);
  const T wrong = cast<T>(from + fault[1] * (right - from));
  out[offset(i)] = wrong;
  if (cast<f64>(wrong) != right && right == right) fault[2] = 1;
})";

class FaultyLaunch final : public Launch {
 public:
  FaultyLaunch(const Node& node, size_t position, std::unique_ptr<Launch> right, Tensor fault)
      : node_(node),
        position_(static_cast<double>(position)),
        right_(std::move(right)),
        fault_(std::move(fault)) {
    const Device device = fault_.device();
    for (const Tensor& whole : node.outputs) {
      const Tensor t = detail::unbroadcast(whole);
      Output& output =
          outputs_.emplace_back(Output{zeros(t.shape(), t.dtype(), device), detail::is_state(*t.storage())});
      if (!device.is_cuda()) continue;
      const auto module = jit::load(
          fmt::format("using T = {};\nconstexpr u32 count = {};\nDEVICE i64 offset(u32 i) {{ return {}; }}{}",
                      t.dtype(), t.size(), codegen::offset_expression(t.shape(), t.strides(), "i"), kernels),
          {device, gpu_info(device)});
      output.keep = module->kernel("keep");
      output.spoil = module->kernel("spoil");
    }
    synchronize(device);
  }

  void enqueue(const Addresses& at) const override { fault_.device().is_cuda() ? on_gpu(at) : on_cpu(at); }

 private:
  struct Output {
    /// Zeros, unless it is state.
    Tensor old;
    bool is_state;
    std::shared_ptr<const jit::Kernel> keep{};
    std::shared_ptr<const jit::Kernel> spoil{};

    jit::Grid grid() const { return {std::max<int64_t>(ceil_div(old.size(), 256), 1)}; }
  };

  void on_gpu(const Addresses& at) const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Output& output = outputs_[i];
      if (output.is_state) output.keep->launch(output.grid(), at.stream, at.outputs[i], output.old.data());
    }
    right_->enqueue(at);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Output& output = outputs_[i];
      output.spoil->launch(output.grid(), at.stream, at.outputs[i], output.old.data(), fault_.data(),
                           position_);
    }
  }

  void on_cpu(const Addresses& at) const {
    const std::vector<double> fault = fault_.to_vector<double>();
    if (fault[0] != position_) return right_->enqueue(at);
    std::vector<Tensor> written = detail::with_addresses(node_, at, Device::cpu()).outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      written[i] = detail::unbroadcast(written[i]);
      if (outputs_[i].is_state) outputs_[i].old.assign(written[i]);
    }
    right_->enqueue(at);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor right = clone(written[i].to(f64));
      const Tensor from = outputs_[i].old.to(f64);
      written[i].assign((from + fault[1] * (right - from)).to(written[i].dtype()));
      if (any((written[i].to(f64) != right) & ~isnan(right)).item<bool>()) select(fault_, 0, 2).assign(1);
    }
  }

  const Node& node_;
  double position_;
  std::unique_ptr<Launch> right_;
  Tensor fault_;
  std::vector<Output> outputs_;
};

}  // namespace

PlantedFaults::PlantedFaults(Device device) : fault_(full({3}, -1, f64, device)) {
  detail::set_launch_wrapper(
      [fault = fault_](const Node& node, size_t position, std::unique_ptr<Launch> right) {
        return std::make_unique<FaultyLaunch>(node, position, std::move(right), fault);
      });
}

PlantedFaults::~PlantedFaults() { detail::set_launch_wrapper({}); }

void PlantedFaults::plant(size_t kernel, double factor) const {
  synchronize(fault_.device());
  fault_.assign(from_vector(std::vector{static_cast<double>(kernel), factor, 0.0}, {3}, fault_.device()));
  synchronize(fault_.device());
}

bool PlantedFaults::has_changed_a_value() const {
  synchronize(fault_.device());
  return select(fault_, 0, 2).item<double>() == 1;
}

bool names_kernel(const Verification& verification, size_t kernel) {
  const Check* failure = verification.first_failure();
  return failure != nullptr && failure->what.starts_with(fmt::format("kernel {} ", kernel));
}

}  // namespace snug::test
