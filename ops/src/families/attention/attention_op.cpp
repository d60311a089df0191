#include "attention/attention_op.h"

#include <algorithm>

#include "attention/fused.h"
#include "attention/reference.h"
#include "attention/tiled.h"
#include "attention/tiling.h"
#include "jit/warpgroups.h"

namespace snug::attend {

std::string AttentionOp::name() const {
  return settings_.pass == Pass::forward ? "attention" : "attention_backward";
}

void AttentionOp::reference(const Operands& host) const { reference::attention({settings_, host}); }

int64_t AttentionOp::workspace(const Operands& operands, const WorkspaceLimits& /*limits*/) const {
  const Problem problem(settings_, operands);
  return std::max(tiled_workspace(problem), suits_cudnn(problem) ? cudnn_workspace(problem) : 0);
}

std::unique_ptr<Launch> AttentionOp::prepare(const Operands& operands, const Target& target) const {
  const Problem problem(settings_, operands);
  if (target.device.is_cuda() && suits_cudnn(problem) &&
      !(jit::has_warpgroups(target.gpu) && prefers_warpgroups(problem))) {
    if (std::unique_ptr<Launch> fused = prepare_cudnn(problem, target))
      return with_repair(std::move(fused), problem, target);
  }
  return prepare_fused({{operands}}, target);
}

std::unique_ptr<Launch> AttentionOp::prepare_fused(const loop::Fused& fused, const Target& target) const {
  const Problem problem(settings_, fused.core);
  if (!problem.mask.defined()) return prepare_tiled(problem, target);
  return prepare_tiled(problem, target, Mask(fused.reader(fused.core.inputs.size() - 1).loop));
}

std::string AttentionOp::cache_key() const {
  return fmt::format("{} {} {} {} {} {} {}", name(), settings_.causal, settings_.scale,
                     settings_.deterministic, settings_.softcap, settings_.dropout, settings_.tf32);
}

std::vector<ParallelAxis> AttentionOp::parallel_axes(const Operands& operands) const {
  const Problem problem(settings_, operands);
  const auto in_every_operand = [&](int64_t axis) {
    return ParallelAxis{std::vector(operands.inputs.size(), axis),
                        std::vector(operands.outputs.size(), axis)};
  };
  std::vector axes = {in_every_operand(0)};
  if (problem.heads() == problem.key_heads()) axes.push_back(in_every_operand(1));
  if (problem.pass == Pass::forward && !problem.causal && problem.dropout == 0) {
    ParallelAxis& queries = axes.emplace_back(in_every_operand(2));
    queries.inputs[1] = queries.inputs[2] = ParallelAxis::whole;
  }
  return axes;
}

double AttentionOp::relative_error(const Operands& operands) const {
  const Problem p(settings_, operands);
  // TF32 has the mantissa of f16.
  return forward_error(p.tf32 ? f16 : p.dtype(), std::max(p.queries(), p.keys()) + p.key_size(),
                       p.causal || p.mask.defined()) *
         (p.pass == Pass::forward ? 1 : 2);
}

double AttentionOp::reference_cost(const Operands& operands) const {
  const Problem p(settings_, operands);
  const double scores = static_cast<double>(p.log_sum_exp.size()) * static_cast<double>(p.keys());
  return scores * static_cast<double>(p.key_size() + p.value_size()) * (p.pass == Pass::forward ? 1 : 2.5);
}

double AttentionOp::flops(const Operands& operands) const {
  const Problem p(settings_, operands);
  // A causal mask lets the kernels skip half of the square of scores that ends at the last key.
  const auto side = static_cast<double>(std::min(p.queries(), p.keys())),
             keys = static_cast<double>(p.keys());
  const double visible =
      p.causal && side > 0 ? side * (keys - side / 2) / keys / static_cast<double>(p.queries()) : 1;
  return 2 * reference_cost(operands) * visible;
}

KernelEstimate AttentionOp::kernel_estimate(const Operands& operands) const {
  const Problem p(settings_, operands);
  const bool is_forward = p.pass == Pass::forward;
  // On the card and with the version on which the model of time was calibrated.
  if (suits_cudnn(p) && !prefers_warpgroups(p) && is_cudnn_right(p, 90, 91400)) {
    // The softmax weighs more with small heads, and each block's start with few keys.
    const auto share = [](int64_t size, int64_t half) {
      return static_cast<double>(size) / static_cast<double>(size + half);
    };
    return {.implementation = "cuDNN",
            .flop_efficiency = share(p.key_size(), 44) * share(p.keys(), 400) * (is_forward ? 1 : 0.85),
            .launches = 2};
  }
  return tiled_estimate(p, flops(operands));
}

KernelEstimate AttentionOp::fused_estimate(const loop::Fused& fused) const {
  KernelEstimate estimate = kernel_estimate(fused.core);
  if (!fused.prologue) return estimate;
  const double share = Mask(fused.prologue->loop).visible_share(Problem(settings_, fused.core).causal);
  estimate.instructions *= share;
  estimate.flop_efficiency /= share;
  return estimate;
}

std::optional<size_t> AttentionOp::repeated_input(const Operands& operands) const {
  if (!Problem(settings_, operands).mask.defined()) return {};
  return operands.inputs.size() - 1;
}

std::optional<Node> AttentionOp::lower(loop::Fused fused) const {
  if (fused.prologue &&
      !(repeated_input(fused.core) == fused.prologue->operand && Mask::takes(fused.prologue->loop)))
    return {};
  if (!fused.epilogue) return fused.to_node();
  const auto& [output, copy] = fused.epilogue.value();
  const Tensor& result = fused.core.outputs[output];
  const bool is_log_sum_exp = settings_.pass == Pass::forward && output == 1;
  if (is_log_sum_exp || !copy.is_copy() || copy.outputs[0].dtype != result.dtype()) return {};

  Node node = fused.core;
  node.outputs[output] = copy.outputs[0].tensor(copy.shape);
  // A copy costs less than slower kernels would.
  if (has_aligned_rows(result) && !has_aligned_rows(node.outputs[output])) return {};
  if (suits_cudnn({settings_, fused.core}) && !suits_cudnn({settings_, node})) return {};
  return fused.prologue ? loop::Fused{node, fused.prologue}.to_node() : node;
}

}  // namespace snug::attend
