// The op that keeps kernels' spectra for reuse.

#include <cmath>

#include "fft/fused/filter_launch.h"
#include "fft/fused/ops.h"
#include "fft/reference.h"

namespace snug::fourier {
namespace {

/// Takes kernels, and gives as many reals for each as its transform has samples.
class SpectrumOp final : public Op {
 public:
  explicit SpectrumOp(int64_t split_rows) : split_rows_(split_rows) {}

  std::string name() const override { return "kernel_spectrum"; }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override { return {"fused FFT", 0.5}; }
  std::string cache_key() const override { return fmt::format("kernel_spectrum {}", split_rows_); }

  void reference(const Operands& host) const override {
    reference::kernel_spectrum(host.inputs[0], split_rows_, host.outputs[0]);
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override {
    return describe(operands).workspace(limits.fft);
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_filter(describe(operands), split_rows_, operands, target);
  }

  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    return leading_axes(operands, 1);
  }

  bool spreads_errors() const override { return true; }

  double relative_error(const Operands& operands) const override {
    return transform_error(operands.outputs[0].shape(-1), operands.outputs[0].dtype());
  }

  double reference_cost(const Operands& operands) const override {
    return 2 * Op::reference_cost(operands) * std::log2(operands.outputs[0].shape(-1));
  }

 private:
  static Filter describe(const Operands& operands) {
    const Tensor& kernel = operands.inputs[0];
    const Tensor& bins = operands.outputs[0];
    return {bins.dtype(), bins.shape(-1), RowOrder({kernel, kernel, bins}, 1, kernel),
            Side{{kernel.shape(-1)}, loop::Fused{{operands}}.reader(0)}};
  }

  int64_t split_rows_;
};

}  // namespace

Spectrum make_spectrum(const Convolution& convolution, const Lengths& lengths, const Tensor& kernel) {
  const DType real = kernel.dtype() == f64 ? f64 : f32;
  const std::optional<Framing> framing = frame_filter(convolution, lengths, largest_size(real));
  if (!framing) {
    throw ShapeError(fmt::format("KernelSpectrum: {} taps on {} samples need a transform longer than {}",
                                 lengths.kernel, lengths.signal, largest_size(real)));
  }
  const Device device = kernel.device();
  Shape shape = kernel.shape();
  shape.back() = framing->size;
  Spectrum spectrum{empty(shape, real, device),
                    choose_split_rows(framing->size, real, device.is_cuda() ? gpu_info(device) : GpuInfo{})};
  run(std::make_shared<SpectrumOp>(spectrum.split_rows), {kernel}, {spectrum.bins});
  return spectrum;
}

}  // namespace snug::fourier
