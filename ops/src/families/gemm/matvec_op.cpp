// A Matvec as an Op.

#include <snug/views.h>

#include <algorithm>

#include "gemm/gemm_op.h"
#include "gemm/matvec.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using loop::Access;
using loop::Loop;

/// The inputs are as prepare_matvec lists them.
class MatvecOp final : public Op {
 public:
  explicit MatvecOp(const Matvec& matvec)
      : before_(matvec.before.to_node({}).op),
        after_(matvec.after.to_node({}).op),
        inputs_before_(std::ssize(matvec.before.inputs)),
        dtype_(matvec.dtype()),
        is_constant_(matvec.is_constant) {
    for (const Access& input : matvec.after.inputs) parts_after_.push_back(matvec.part_of(input));
  }

  /// With `has_memory`, the vectors and the sums are real tensors on the CPU.
  Matvec bind(const Operands& operands, bool has_memory = false) const {
    const Tensor& matrix = operands.inputs[0];
    const auto make = [&](int64_t length, DType dtype) {
      const Shape shape = {operands.outputs[0].shape(0), length};
      return has_memory ? detail::host_scratch(shape, dtype)
                        : detail::placeholder(shape, dtype, matrix.device());
    };
    const Tensor sums = make(matrix.shape(0) * matrix.shape(1), f32);
    auto next = operands.inputs.begin() + 1 + inputs_before_;
    const Node before{{{operands.inputs.begin() + 1, next}, {make(matrix.shape(2), dtype_)}}, before_};
    Node after{{{}, operands.outputs}, after_};
    for (const std::optional<int64_t>& part : parts_after_)
      after.inputs.push_back(part ? chunk(sums, matrix.shape(0), 1)[*part] : *next++);
    return {matrix, Loop::of(before).value(), Loop::of(after).value(), sums, is_constant_};
  }

  std::string name() const override {
    const std::string first = before_->name();
    const std::string last = after_->name();
    return fmt::format("{}{}matmul{}{}", first, first.empty() ? "" : "+", last.empty() ? "" : "+", last);
  }

  /// Only the passes make one that is more than a product, and they have no use for a key.
  std::string cache_key() const override { return name() == "matmul" && !is_constant_ ? "matvec" : ""; }

  void reference(const Operands& host) const override {
    const Matvec matvec = bind(host, true);
    const auto run_loop = [](const Loop& loop) {
      const Node node = loop.to_node({});
      node.op->reference(node);
    };
    run_loop(matvec.before);
    GemmOp({}, {}).reference(product_of(matvec));
    run_loop(matvec.after);
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_matvec(bind(operands), target);
  }

  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    ParallelAxis vectors{std::vector<int64_t>(operands.inputs.size(), 0), {0}};
    ParallelAxis outputs{std::vector<int64_t>(operands.inputs.size(), 1), {1}};
    vectors.inputs[0] = ParallelAxis::whole;
    std::fill_n(outputs.inputs.begin() + 1, inputs_before_, ParallelAxis::whole);
    return {vectors, outputs};
  }

  double relative_error(const Operands& operands) const override {
    const Matvec matvec = bind(operands);
    // A vector that is computed here may have elements that round the other way.
    const double of_vectors =
        matvec.before.is_copy() ? 0 : before_->relative_error(matvec.before.to_node({})) + epsilon(dtype_);
    return of_vectors + GemmOp({}, {}).relative_error(product_of(matvec)) +
           after_->relative_error(matvec.after.to_node({}));
  }

  double reference_cost(const Operands& operands) const override { return flops(operands) / 2; }
  KernelEstimate kernel_estimate(const Operands& operands) const override {
    const bool is_one_vector = operands.outputs[0].shape(0) == 1;
    return {.implementation = "matvec kernel",
            .memory_efficiency = is_one_vector ? 1 : 0.7,
            .flop_efficiency = 0.4,
            .launches = 1.5};
  }

  double flops(const Operands& operands) const override {
    return 2 * static_cast<double>(operands.inputs[0].size()) *
           static_cast<double>(operands.outputs[0].shape(0));
  }

  std::optional<Node> absorb_consumer(const Node& self, size_t /*output*/,
                                      const Node& consumer) const override {
    const std::optional<Matvec> fused = bind(self).with_consumer(Loop::of(consumer).value());
    return fused ? std::optional(fused->to_node(self.line)) : std::nullopt;
  }

 private:
  /// As a GemmOp's operands, with the parts as the batch.
  static Operands product_of(const Matvec& matvec) {
    const Tensor vectors = broadcast_to(matvec.vectors(), {matvec.parts(), matvec.count(), matvec.terms()});
    return {{vectors, transpose(matvec.matrix)},
            {transpose(unflatten(matvec.sums, 1, {matvec.parts(), -1}), 0, 1)}};
  }

  std::shared_ptr<const Op> before_;
  std::shared_ptr<const Op> after_;
  int64_t inputs_before_;
  /// For each input of `after`.
  std::vector<std::optional<int64_t>> parts_after_;
  DType dtype_;
  bool is_constant_;
};

}  // namespace

std::optional<Matvec> Matvec::of(const Node& node) {
  const auto* op = dynamic_cast<const MatvecOp*>(node.op.get());
  if (op == nullptr) return {};
  return op->bind(node);
}

Node Matvec::to_node(SourceLine line) const {
  Node node{{{matrix}, {output()}}, std::make_shared<MatvecOp>(*this), line};
  for (const Access& input : before.inputs) node.inputs.push_back(input.tensor(before.shape));
  for (const Access& input : after.inputs) {
    if (!part_of(input)) node.inputs.push_back(input.tensor(after.shape));
  }
  return node;
}

}  // namespace snug::gemm
