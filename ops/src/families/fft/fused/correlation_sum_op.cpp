// The op behind a kernel's gradient.

#include <snug/views.h>

#include <algorithm>

#include "fft/fused/ops.h"
#include "fft/fused/passes.h"
#include "scratch.h"

namespace snug::fourier {
namespace {

/// A thread holds three spectra here, so only transforms that leave it the most registers qualify.
std::optional<Framing> framing_for(const Convolution& convolution, const ConvOperands& operands) {
  return frame_sum(convolution, operands.lengths(), largest_unsplit_size(operands.real()));
}

/// How the terms of each output row are dealt out.
struct Sums {
  Sums(const Convolution& convolution, const ConvOperands& operands)
      : real(operands.real()),
        framing(framing_for(convolution, operands).value()),
        order(operands, 1, operands.output),
        block(row_shape(framing.size, 1, real)),
        partial_bytes(checked_mul(operands.output.size(), itemsize(real))) {
    block.registers *= 2;
  }

  /// How many partial sums a row has, given so many bytes for them. One needs none: it is the output.
  int64_t count(int64_t bytes) const {
    // Several times what any GPU runs at once. It is a constant so that the result is the same on all.
    constexpr int64_t enough_blocks = 1024;
    const int64_t wanted = ceil_div(enough_blocks * block.teams(), order.channels());
    const int64_t terms = checked_mul(order.batch(), framing.segments);
    return std::clamp<int64_t>(bytes / partial_bytes, 1, std::min(wanted, terms));
  }

  DType real;
  Framing framing;
  RowOrder order;
  BlockShape block;
  int64_t partial_bytes;
};

class SumLaunch final : public Launch {
 public:
  SumLaunch(const Sums& sums, const Operands& operands, const Target& target)
      : bind_(operands), elements_(operands.outputs[0].size()), threads_(sums.block.threads()) {
    const int64_t count = sums.count(target.workspace);
    const int64_t channels = sums.order.channels();
    frames_ = channels * count;
    const auto input = [&](const Placement& placement, size_t slot) {
      return Side{placement, loop::Fused{{operands}}.reader(slot)};
    };
    const auto output = [&](const Tensor& t, size_t slot) {
      return Side{sums.framing.output, loop::Fused{{{{}, {t}}}}.writer(), slot};
    };
    const Tensor partials =
        detail::placeholder({channels, count, sums.framing.output.length}, sums.real, Device::meta());
    const std::string sides =
        define_side("Signal", input(sums.framing.signal, 0), sums.order) +
        define_side("Kernel", input(sums.framing.kernel, 1), sums.order) +
        define_side("Output", output(operands.outputs[0], 2), sums.order) +
        define_side("Partials", output(partials, partials_slot),
                    RowOrder({partials, partials, partials}, 1, slice(partials, 1, 0, 1)));

    PassSource source(sums.block, "rows", sides);
    source.add("fft_sum_correlations", fmt::format("sum_correlations<Signal, Kernel, {}, {}, {}, {}>",
                                                   count > 1 ? "Partials" : "Output", sums.order.batch(),
                                                   sums.framing.segments, count));
    source.add("fft_add_sums", "const __grid_constant__ Arguments arguments, const Real* sums, i64 elements",
               fmt::format("add_sums<Output, {}>(arguments, sums, elements)", count));
    source.compile(target);
    correlate_ = source.pass("fft_sum_correlations");
    if (count > 1) add_ = source.kernel("fft_add_sums");
  }

  void enqueue(const Addresses& at) const override {
    Arguments arguments = bind_(at);
    arguments.slots[partials_slot] = reinterpret_cast<uintptr_t>(at.workspace);
    correlate_.enqueue(arguments, nullptr, nullptr, 0, frames_, at.stream);
    if (add_)
      add_->launch({ceil_div(elements_, threads_), threads_}, at.stream, arguments, at.workspace, elements_);
  }

 private:
  static constexpr size_t partials_slot = 3;

  ArgumentBinder bind_;
  int64_t elements_;
  int threads_;
  int64_t frames_ = 0;
  Pass correlate_;
  std::shared_ptr<const jit::Kernel> add_;
};

class CorrelationSumOp final : public ConvolutionOp {
 public:
  using ConvolutionOp::ConvolutionOp;

  std::string name() const override { return "fft_correlate+sum"; }
  std::string cache_key() const override { return "fft_correlation_sum " + convolution().key(); }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override {
    const Sums sums(convolution(), roles(operands));
    const int64_t count = sums.count(limits.fft);
    return count > 1 ? count * sums.partial_bytes : 0;
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return std::make_unique<SumLaunch>(Sums(convolution(), roles(operands)), operands, target);
  }
};

}  // namespace

std::shared_ptr<const Op> correlation_sum_op(const Convolution& convolution, const ConvOperands& operands) {
  if (convolution.rank() != 1 || !convolution.correlates || operands.is_complex()) return nullptr;
  const bool sums = RowOrder(operands, 1, operands.output).batch() > 1;
  const bool has_long_kernel = operands.kernel.shape(-1) > operands.output.shape(-1);
  if (!(sums || has_long_kernel) || !framing_for(convolution, operands)) return nullptr;
  return std::make_shared<CorrelationSumOp>(convolution);
}

}  // namespace snug::fourier
