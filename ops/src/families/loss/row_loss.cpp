#include "loss/row_loss.h"

#include <algorithm>
#include <bit>

#include "jit/module.h"
#include "loss/reference.h"

namespace snug::loss {
namespace {

std::unique_ptr<Launch> prepare_row_loss(const Operands& operands, const Target& target, int64_t classes,
                                         int64_t ignored) {
  const Tensor& logits = operands.inputs[0];
  const bool leaves_gradient = operands.outputs.size() > 1;
  const int64_t vectors = logits.shape(1) * itemsize(logits.dtype()) / 16;
  // What the kernel and the driver take for each block, beside the row.
  constexpr int64_t other_bytes = 2_KiB;
  const int64_t room = target.gpu.shared_memory_per_block;
  const int64_t kept = leaves_gradient ? std::min(vectors, (room - other_bytes) / 16) : 0;
  // Two blocks on a multiprocessor let one read while the other writes.
  const int64_t most_threads = 2 * (kept * 16 + other_bytes) <= room ? 512 : 1024;
  const int64_t fewest_threads = std::clamp<int64_t>(vectors / 2, 1, 32);
  const auto threads =
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp(vectors / 8, fewest_threads, most_threads)));
  const int block_rows = threads <= 32 ? 128 / threads : 1;
  const int64_t rows = logits.shape(0);
  const jit::Grid grid{ceil_div(rows, block_rows), threads * block_rows, block_rows * kept * 16};
  const std::string source = fmt::format(
      "using T = {};\nusing Label = {};\nconstexpr int threads = {}, block_rows = {};\n"
      "constexpr i64 vectors = {}, kept = {}, classes = {};\nconstexpr bool leaves_gradient = {};\n"
      "constexpr int gradient_scale = {};\n"
      "#include \"loss/row_loss.cu\"\n",
      logits.dtype(), operands.inputs[1].dtype(), threads, block_rows, vectors, kept, classes,
      leaves_gradient, gradient_scale(logits.dtype()));
  const auto kernel = jit::load(source, target)->kernel("row_loss");
  const int64_t label_stride = operands.inputs[1].strides()[0];
  return jit::make_launch([=](const Addresses& at) {
    kernel->launch(grid, at.stream, at.inputs[0], at.outputs.back(), at.inputs[1], label_stride, ignored,
                   at.outputs[0], rows);
  });
}

/// From the logits and the labels to the losses and perhaps the gradient, which may take the logits' place.
class RowLossOp final : public Op {
 public:
  RowLossOp(int64_t classes, int64_t ignored) : classes_(classes), ignored_(ignored) {}

  std::string name() const override { return "row_loss"; }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override { return {"loss kernel", 0.7}; }
  void reference(const Operands& host) const override {
    reference::row_loss(host, classes_, ignored_, gradient_scale(host.inputs[0].dtype()));
  }
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_row_loss(operands, target, classes_, ignored_);
  }
  std::string cache_key() const override { return fmt::format("row_loss {} {}", classes_, ignored_); }
  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    return {{{0, 0}, std::vector<int64_t>(operands.outputs.size(), 0)}};
  }
  /// An exponential magnifies the rounding of its argument, which is up to about 16 where the result matters.
  double relative_error(const Operands& operands) const override { return 2 * Op::relative_error(operands); }

 private:
  int64_t classes_;
  int64_t ignored_;
};

}  // namespace

void find_row_losses(const Tensor& losses, const Tensor& logits, const Labels& labels, int64_t classes,
                     bool leave_gradient) {
  run(std::make_shared<RowLossOp>(classes, labels.ignored), {logits, labels.column},
      leave_gradient ? std::vector{losses, logits} : std::vector{losses});
}

}  // namespace snug::loss
