// The convolution op, and how it takes in the elementwise ops around it.

#include <fmt/ranges.h>
#include <snug/views.h>

#include <algorithm>

#include "fft/fused/filter_launch.h"
#include "fft/fused/ops.h"
#include "fft/reference.h"
#include "fusion/fuse.h"

namespace snug::fourier {
namespace {

/// Each is unrolled for every value that a thread holds, so a long program would overflow the instruction
/// cache.
constexpr int most_elementwise_cost = 40;

Tensor host_buffer(const Shape& shape, DType dtype) {
  return {Storage::allocate(Device::cpu(), checked_mul(element_count(shape), itemsize(dtype))), dtype,
          Layout::contiguous(shape)};
}

/// Whether a kernel that walks along the last axis can use the operand as well as the loop's own kernel
/// would.
bool suits_frames(const loop::Access& access) {
  return !access.indexed && access.storage->kind() != Storage::Kind::iota &&
         std::abs(access.strides.back()) <= 1;
}

/// `neighbour` as an elementwise loop over the axes of `view`, which it writes if `produces` and else reads.
std::optional<loop::Loop> lined_up(const Node& neighbour, const Tensor& view, bool produces) {
  std::optional<loop::Loop> loop = loop::Loop::of(neighbour);
  if (!loop || loop->reduces() || loop->outputs.size() != 1 || loop->inputs.empty()) return {};
  const std::vector<loop::Access>& candidates = produces ? loop->outputs : loop->inputs;
  const auto is_own = [&](const loop::Access& access) { return access.storage == view.storage(); };
  if (std::ranges::count_if(candidates, is_own) != 1) return {};
  loop = loop::over_axes_of(*loop, *std::ranges::find_if(candidates, is_own), view);
  if (!loop || !std::ranges::all_of(loop->inputs, suits_frames) || !suits_frames(loop->outputs[0])) return {};
  return loop;
}

/// Its inputs are the tensors from which the signal is computed, the kernel, the tensors that the result is
/// combined with, and perhaps the kernel's spectrum.
class FilterOp final : public ConvolutionOp {
 public:
  FilterOp(const Convolution& convolution, const ConvOperands& operands, std::optional<int64_t> split_rows)
      : ConvolutionOp(convolution),
        real_(operands.real()),
        split_rows_(split_rows),
        before_(Elementwise::before(operands.signal.dtype())),
        after_(Elementwise::after(real_, operands.output.dtype())) {}

  std::string name() const override {
    std::vector<std::string> names = before_.names();
    names.push_back(ConvolutionOp::name());
    names.insert(names.end(), after_.names().begin(), after_.names().end());
    return fmt::format("{}", fmt::join(names, "+"));
  }

  std::string cache_key() const override {
    return is_plain() ? fmt::format("fft_filter {} {}", convolution().key(), split_rows_.value_or(0)) : "";
  }

  void reference(const Operands& host) const override {
    ConvOperands tensors = roles(host);
    if (is_plain()) return reference::convolve(convolution(), tensors);
    tensors.signal = host_buffer(tensors.signal.shape(), before_.dtype());
    tensors.output = host_buffer(tensors.output.shape(), real_);
    before_.evaluate(inputs_before(host), {}, tensors.signal);
    reference::convolve(convolution(), tensors);
    after_.evaluate(inputs_after(host), tensors.output, host.outputs[0]);
  }

  bool spreads_errors() const override { return true; }

  double relative_error(const Operands& operands) const override {
    // Two right results may round an intermediate value in opposite directions.
    return 3 * transform_error(row_size(roles(operands)), real_) + after_.inner_rounding() +
           (before_.names().empty() ? 0 : std::max(before_.inner_rounding(), epsilon(before_.dtype())));
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override {
    return describe(operands).workspace(limits.fft);
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    const Filter filter = describe(operands);
    return prepare_filter(filter, split_rows_.value_or(choose_split_rows(filter.size, real_, target.gpu)),
                          operands, target);
  }

  std::optional<Node> absorb_producer(const Node& self, size_t input, const Node& producer) const override {
    if (input >= kernel_slot()) return {};
    const std::optional<loop::Loop> loop = lined_up(producer, self.inputs[input], true);
    if (!loop) return {};
    FilterOp op = *this;
    op.before_ = before_.with_producer(static_cast<int>(input), *loop);
    Node node = self;
    auto at = node.inputs.erase(node.inputs.begin() + static_cast<int64_t>(input));
    for (const loop::Access& access : loop->inputs)
      at = node.inputs.insert(at, access.tensor(loop->shape)) + 1;
    return std::move(op).if_runnable(std::move(node));
  }

  std::optional<Node> absorb_consumer(const Node& self, size_t /*output*/,
                                      const Node& consumer) const override {
    const std::optional<loop::Loop> loop = lined_up(consumer, self.outputs[0], false);
    if (!loop) return {};
    FilterOp op = *this;
    Node node = self;
    auto at = node.inputs.end() - (split_rows_ ? 1 : 0);
    for (int i = 0; i < std::ssize(loop->inputs); ++i) {
      if (loop->inputs[i].storage == self.outputs[0].storage()) {
        op.after_ = after_.with_consumer(*loop, i);
      } else {
        at = node.inputs.insert(at, loop->inputs[i].tensor(loop->shape)) + 1;
      }
    }
    node.outputs = {loop->outputs[0].tensor(loop->shape)};
    return std::move(op).if_runnable(std::move(node));
  }

 private:
  bool is_plain() const { return before_.names().empty() && after_.names().empty(); }
  size_t kernel_slot() const { return before_.tensors(); }

  std::span<const Tensor> inputs_before(const Operands& operands) const {
    return std::span(operands.inputs).first(kernel_slot());
  }
  std::span<const Tensor> inputs_after(const Operands& operands) const {
    return std::span(operands.inputs).subspan(kernel_slot() + 1, after_.tensors());
  }
  ConvOperands roles(const Operands& operands) const override {
    return {operands.inputs[0], operands.inputs[kernel_slot()], operands.outputs[0]};
  }

  /// `node` with this op, unless that would be too large or would overwrite what another frame has yet to
  /// read.
  std::optional<Node> if_runnable(Node node) && {
    if (node.inputs.size() >= most_operands) return {};
    if (before_.program().cost() + after_.program().cost() > most_elementwise_cost) return {};
    const Tensor& output = node.outputs[0];
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const Tensor& t = node.inputs[slot];
      const bool is_read_in_place = slot > kernel_slot() && same_view(t, output);
      if (!is_read_in_place && may_overlap(t, output)) return {};
    }
    node.op = std::make_shared<FilterOp>(std::move(*this));
    return node;
  }

  Filter describe(const Operands& operands) const {
    const ConvOperands tensors = roles(operands);
    const Framing framing = frame_filter(convolution(), tensors.lengths(), largest_size(real_)).value();
    const auto listed = [](std::span<const Tensor> span) { return std::vector(span.begin(), span.end()); };
    Filter filter{real_, framing.size, RowOrder(tensors, 1, tensors.kernel)};
    if (!split_rows_) {
      filter.kernel = {
          framing.kernel, Elementwise::before(tensors.kernel.dtype()), {tensors.kernel}, kernel_slot()};
    }
    filter.signals = {.signal = {framing.signal, before_, listed(inputs_before(operands))},
                      .output = {framing.output, after_, listed(inputs_after(operands)), kernel_slot() + 1,
                                 tensors.output, operands.inputs.size()},
                      .segments = framing.segments,
                      .correlates = convolution().correlates};
    return filter;
  }

  DType real_;
  std::optional<int64_t> split_rows_;
  Elementwise before_;
  Elementwise after_;
};

}  // namespace

std::shared_ptr<const Op> filter_op(const Convolution& convolution, const ConvOperands& operands,
                                    std::optional<int64_t> split_rows) {
  if (convolution.rank() != 1 || operands.is_complex()) return nullptr;
  if (!frame_filter(convolution, operands.lengths(), largest_size(operands.real()))) return nullptr;
  return std::make_shared<FilterOp>(convolution, operands, split_rows);
}

}  // namespace snug::fourier
