// A heavy op that carries its loops, as an Op.

#include <fmt/ranges.h>
#include <snug/views.h>

#include <algorithm>
#include <utility>

#include "fusion/heavy_op.h"
#include "scratch.h"

namespace snug::loop {
namespace {

/// Not if the loop reduces along it, nor if a range of an input along it is not a range of each slice.
bool is_parallel_in_epilogue(const Fused& fused, const ParallelAxis& axis) {
  const auto& [operand, loop] = fused.epilogue.value();
  const int64_t shared = axis.outputs[operand];
  if (shared == ParallelAxis::whole) return true;
  for (size_t i = 0; fused.slices > 1 && i < axis.inputs.size(); ++i) {
    if (axis.inputs[i] != ParallelAxis::whole &&
        fused.core.inputs[i].shape(axis.inputs[i]) != loop.shape[shared])
      return false;
  }
  return !loop.reduced[shared];
}

class FusedOp final : public HeavyOp {
 public:
  explicit FusedOp(const Fused& fused)
      : core_(std::static_pointer_cast<const HeavyOp>(fused.core.op)),
        name_(fused.name()),
        slices_(fused.slices),
        is_constant_(fused.is_constant),
        keeps_result_(fused.keeps_result),
        core_outputs_(std::ssize(fused.core.outputs)) {
    const auto unbound = [&](const Fused::Attached& attached, const std::vector<Tensor>& shared) {
      Unbound loop{attached.loop.to_node({}).op, attached.operand, shared[attached.operand].dtype()};
      for (const Access& input : attached.loop.inputs) loop.slices.push_back(fused.slice_of(input));
      while (attached.loop.inputs[loop.plain_input].indexed) ++loop.plain_input;
      return loop;
    };
    if (fused.prologue) prologue_ = unbound(*fused.prologue, fused.core.inputs);
    if (fused.epilogue) epilogue_ = unbound(*fused.epilogue, fused.core.outputs);
  }

  /// With `has_memory`, what the core shares with the loops is a real tensor on the CPU.
  Fused bind(const Operands& operands, bool has_memory = false) const {
    const auto make = [&](const Shape& shape, DType dtype) {
      return has_memory ? detail::host_scratch(shape, dtype)
                        : detail::placeholder(shape, dtype, operands.outputs[0].device());
    };
    Fused fused{.core = {operands, core_},
                .slices = slices_,
                .is_constant = is_constant_,
                .keeps_result = keeps_result_};
    std::vector<Tensor>& inputs = fused.core.inputs;
    if (epilogue_) {
      Node node{{{}, {operands.outputs.begin() + core_outputs_, operands.outputs.end()}}, epilogue_->op};
      fused.core.outputs.resize(core_outputs_);
      Tensor& result = fused.core.outputs[epilogue_->operand];
      if (!keeps_result_) {
        Shape shape = result.shape();
        shape.back() *= slices_;
        node.outputs.insert(node.outputs.begin(), std::exchange(result, make(shape, epilogue_->dtype)));
      }
      const auto first = inputs.end() - epilogue_->tensors();
      auto next = first;
      for (const std::optional<int64_t>& slice : epilogue_->slices)
        node.inputs.push_back(slice ? chunk(result, slices_, -1)[*slice] : *next++);
      inputs.erase(first, inputs.end());
      fused.epilogue = {epilogue_->operand, Loop::of(node).value()};
    }
    if (prologue_) {
      const auto first = inputs.begin() + static_cast<ptrdiff_t>(prologue_->operand);
      const auto last = first + prologue_->tensors();
      const Node node{{{first, last}, {make(first[prologue_->plain_input].shape(), prologue_->dtype)}},
                      prologue_->op};
      *first = node.outputs[0];
      inputs.erase(first + 1, last);
      fused.prologue = {prologue_->operand, Loop::of(node).value()};
    }
    return fused;
  }

  std::string name() const override { return name_; }

  std::string cache_key() const override {
    const std::string of_core = core_->cache_key();
    const auto key = [](const std::optional<Unbound>& loop) {
      return loop ? fmt::format("{} {} {}", loop->operand, loop->dtype, loop->op->cache_key()) : "";
    };
    // Only the passes make any other kind, and they have no use for a key.
    const bool is_eager = !of_core.empty() && name_ == core_->name() && !is_constant_;
    return is_eager ? fmt::format("{}, {}, {}", of_core, key(prologue_), key(epilogue_)) : "";
  }

  void reference(const Operands& host) const override {
    const Fused fused = bind(host, true);
    if (prologue_) prologue_->op->reference(fused.prologue.value().loop.to_node({}));
    core_->reference(fused.core);
    if (epilogue_) epilogue_->op->reference(fused.epilogue.value().loop.to_node({}));
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return core_->prepare_fused(bind(operands), target);
  }

  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    const Fused fused = bind(operands);
    std::vector<ParallelAxis> axes;
    for (ParallelAxis axis : core_->parallel_axes(fused.core)) {
      if (epilogue_ && !is_parallel_in_epilogue(fused, axis)) continue;
      if (prologue_) {
        const int64_t shared = axis.inputs[prologue_->operand];
        const Loop& loop = fused.prologue.value().loop;
        if (shared != ParallelAxis::whole && loop.reduced[shared]) continue;
        auto at = axis.inputs.erase(axis.inputs.begin() + static_cast<ptrdiff_t>(prologue_->operand));
        for (const Access& input : loop.inputs) {
          const bool is_whole = shared != ParallelAxis::whole && input.indexed && input.strides[shared] == 0;
          at = axis.inputs.insert(at, is_whole ? ParallelAxis::whole : shared) + 1;
        }
      }
      if (epilogue_) {
        const int64_t shared = axis.outputs[epilogue_->operand];
        axis.inputs.resize(operands.inputs.size(), shared);
        axis.outputs.resize(operands.outputs.size(), shared);
      }
      axes.push_back(std::move(axis));
    }
    return axes;
  }

  double relative_error(const Operands& operands) const override {
    const Fused fused = bind(operands);
    // Two right kernels may round the value between a loop and the core in opposite directions.
    const auto added_by = [](const Unbound& unbound, const Loop& loop) {
      return unbound.op->relative_error(loop.to_node({})) + epsilon(unbound.dtype);
    };
    double error = core_->relative_error(fused.core);
    if (prologue_ && !fused.prologue.value().loop.is_copy())
      error += added_by(*prologue_, fused.prologue->loop);
    if (epilogue_) error += added_by(*epilogue_, fused.epilogue.value().loop);
    return error;
  }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override {
    // Each eager call asks, and binding would add to a brief op's time.
    return core_->takes_merged_loops() ? 0 : core_->fused_workspace(bind(operands), limits);
  }
  double reference_cost(const Operands& operands) const override {
    return core_->reference_cost(bind(operands).core);
  }
  double flops(const Operands& operands) const override { return core_->flops(bind(operands).core); }
  KernelEstimate kernel_estimate(const Operands& operands) const override {
    return core_->fused_estimate(bind(operands));
  }
  bool spreads_errors() const override { return core_->spreads_errors(); }
  /// Its inputs are not numbered as the core's are.
  std::optional<Layout> better_layout(const Operands& /*operands*/, size_t /*input*/) const override {
    return {};
  }
  bool takes_merged_loops() const override { return core_->takes_merged_loops(); }

 private:
  /// A prologue or an epilogue, without the shapes and the tensors, which belong to the node.
  struct Unbound {
    std::shared_ptr<const Op> op;
    size_t operand;
    /// Of that operand.
    DType dtype;
    /// For each of the loop's inputs, as `Fused::slice_of` gives it.
    std::vector<std::optional<int64_t>> slices;
    /// One that is not gathered from, and so has the loop's shape.
    ptrdiff_t plain_input = 0;

    ptrdiff_t tensors() const { return std::count(slices.begin(), slices.end(), std::nullopt); }
  };

  std::shared_ptr<const HeavyOp> core_;
  std::string name_;
  std::optional<Unbound> prologue_;
  std::optional<Unbound> epilogue_;
  int64_t slices_;
  bool is_constant_;
  bool keeps_result_;
  ptrdiff_t core_outputs_;
};

}  // namespace

std::optional<Fused> Fused::of(const Node& node) {
  if (HeavyOp::of(node) == nullptr) return {};
  const auto* op = dynamic_cast<const FusedOp*>(node.op.get());
  Fused fused = op != nullptr ? op->bind(node) : Fused{node};
  fused.core.line = node.line;
  return fused;
}

Node Fused::to_node() const { return {operands(), std::make_shared<FusedOp>(*this), core.line}; }

Operands Fused::operands() const {
  Operands all = core;
  if (prologue) {
    auto at = all.inputs.erase(all.inputs.begin() + static_cast<ptrdiff_t>(prologue->operand));
    for (const Access& input : prologue->loop.inputs)
      at = all.inputs.insert(at, input.tensor(prologue->loop.shape)) + 1;
  }
  if (epilogue) {
    const Loop& loop = epilogue->loop;
    for (const Access& input : loop.inputs) {
      if (!slice_of(input)) all.inputs.push_back(input.tensor(loop.shape));
    }
    auto output = loop.outputs.begin();
    if (!keeps_result) all.outputs[epilogue->operand] = output++->tensor(loop.shape);
    for (; output != loop.outputs.end(); ++output) all.outputs.push_back(output->tensor(loop.shape));
  }
  return all;
}

std::string Fused::name() const {
  std::vector<std::string> names = prologue ? prologue->loop.names : std::vector<std::string>();
  names.push_back(core.op->name());
  if (epilogue) names.insert(names.end(), epilogue->loop.names.begin(), epilogue->loop.names.end());
  return fmt::format("{}", fmt::join(names, "+"));
}

std::optional<int64_t> Fused::slice_of(const Access& input) const {
  if (!epilogue || input.storage != core.outputs[epilogue->operand].storage()) return {};
  const std::vector<Tensor> all = chunk(core.outputs[epilogue->operand], slices, -1);
  return std::ranges::find(all, input, Access::of) - all.begin();
}

Fused::Spliced Fused::reader(size_t input) const {
  const Tensor& t = core.inputs[input];
  const bool is_computed = prologue && prologue->operand == input;
  Spliced spliced{is_computed ? prologue->loop
                              : Loop::assignment(detail::placeholder(t.shape(), t.dtype(), t.device()), t)};
  if (prologue && prologue->operand < input) input += prologue->loop.inputs.size() - 1;
  while (spliced.places.size() < spliced.loop.inputs.size()) spliced.places.emplace_back(input++);
  return spliced;
}

Fused::Spliced Fused::writer() const {
  const Tensor& t = core.outputs[0];
  if (!epilogue)
    return {Loop::assignment(t, detail::placeholder(t.shape(), t.dtype(), t.device())), {std::nullopt}};
  Spliced spliced{epilogue->loop};
  size_t next = core.inputs.size() + (prologue ? prologue->loop.inputs.size() - 1 : 0);
  for (const Access& input : spliced.loop.inputs)
    spliced.places.push_back(slice_of(input) ? std::nullopt : std::optional(next++));
  return spliced;
}

}  // namespace snug::loop
