// The convolution op, whose kernels run elementwise loops on the signal and on the result.

#include <algorithm>

#include "fft/fused/filter_launch.h"
#include "fft/fused/ops.h"

namespace snug::fourier {
namespace {

using loop::Fused;

/// Each is unrolled for every value that a thread holds, so a long program would overflow the instruction
/// cache.
constexpr int most_elementwise_cost = 40;

/// Whether a kernel that walks along the last axis can use the operand as well as the loop's own kernel
/// would.
bool suits_frames(const loop::Access& access) {
  return access.storage->kind() != Storage::Kind::iota && std::abs(access.strides.back()) <= 1;
}

/// Takes the signal, the kernel, and perhaps the kernel's spectrum.
class FilterOp final : public ConvolutionOp {
 public:
  FilterOp(const Convolution& convolution, std::optional<int64_t> split_rows)
      : ConvolutionOp(convolution), split_rows_(split_rows) {}

  std::string cache_key() const override {
    return fmt::format("fft_filter {} {}", convolution().key(), split_rows_.value_or(0));
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override {
    return describe({{operands}}).workspace(limits.fft);
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_fused({{operands}}, target);
  }
  std::unique_ptr<Launch> prepare_fused(const Fused& fused, const Target& target) const override {
    const Filter filter = describe(fused);
    return prepare_filter(filter,
                          split_rows_.value_or(choose_split_rows(filter.size, filter.real, target.gpu)),
                          fused.operands(), target);
  }

  std::optional<Node> lower(Fused fused) const override {
    if (fused.slices != 1 || (fused.prologue && fused.prologue->operand != 0)) return {};
    const loop::Loop before = fused.reader(0).loop;
    const loop::Loop after = fused.writer().loop;
    Node node = fused.to_node();
    if (before.reduces() || node.inputs.size() >= most_operands ||
        before.program.cost() + after.program.cost() > most_elementwise_cost) {
      return {};
    }
    if (fused.prologue && !std::ranges::all_of(before.inputs, suits_frames)) return {};
    if (fused.epilogue &&
        !(std::ranges::all_of(after.inputs, suits_frames) && suits_frames(after.outputs[0])))
      return {};
    return node;
  }

 private:
  Filter describe(const Fused& fused) const {
    const ConvOperands tensors = roles(fused.core);
    const Framing framing =
        frame_filter(convolution(), tensors.lengths(), largest_size(tensors.real())).value();
    Filter filter{tensors.real(), framing.size, RowOrder(tensors, 1, tensors.kernel)};
    if (split_rows_) {
      filter.spectra_slot = fused.reader(2).places[0].value();
    } else {
      filter.kernel = {framing.kernel, fused.reader(1)};
    }
    filter.signals = {.signal = {framing.signal, fused.reader(0)},
                      .output = {framing.output, fused.writer(), fused.operands().inputs.size()},
                      .segments = framing.segments,
                      .correlates = convolution().correlates};
    return filter;
  }

  std::optional<int64_t> split_rows_;
};

}  // namespace

std::shared_ptr<const Op> filter_op(const Convolution& convolution, const ConvOperands& operands,
                                    std::optional<int64_t> split_rows) {
  if (convolution.rank() != 1 || operands.is_complex()) return nullptr;
  if (!frame_filter(convolution, operands.lengths(), largest_size(operands.real()))) return nullptr;
  return std::make_shared<FilterOp>(convolution, split_rows);
}

}  // namespace snug::fourier
