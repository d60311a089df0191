#include "conv/conv_op.h"

#include "conv/generated.h"
#include "conv/library.h"
#include "conv/reference.h"
#include "gemm/settings.h"

namespace snug::conv {

std::string ConvOp::name() const {
  constexpr std::array names = {"conv_backward_input", "conv_backward_weight", "conv"};
  return names[static_cast<int>(settings_.pass)];
}

void ConvOp::reference(const Operands& host) const { reference::convolve({settings_, host}); }

int64_t ConvOp::workspace(const Operands& operands, const WorkspaceLimits& limits) const {
  const Problem problem(settings_, operands);
  return std::max(generated_workspace(problem, limits.conv),
                  suits_cudnn(problem) ? cudnn_workspace(problem, limits.conv) : 0);
}

std::unique_ptr<Launch> ConvOp::prepare(const Operands& operands, const Target& target) const {
  const Problem problem(settings_, operands);
  if (target.device.is_cuda() && suits_cudnn(problem)) {
    if (std::unique_ptr<Launch> launch = prepare_cudnn(problem, target)) return launch;
  }
  return prepare_generated(problem, target);
}

std::string ConvOp::cache_key() const {
  std::string key = fmt::format("{} {} {}", name(), settings_.tf32, settings_.deterministic);
  for (const Window& w : settings_.windows) {
    key += fmt::format(" {} {} {} {}", w.stride, w.dilation, w.padding_before, w.padding_after);
  }
  return key;
}

std::vector<ParallelAxis> ConvOp::parallel_axes(const Operands& operands) const {
  constexpr int64_t whole = ParallelAxis::whole;
  const Problem p(settings_, operands);
  // As axes of x, w and y: images, and then outputs, channels, or both together.
  std::vector<std::vector<int64_t>> candidates = {{0, whole, 0}};
  if (p.groups() == 1) {
    candidates.insert(candidates.end(), {{whole, 0, 1}, {1, 1, whole}});
  } else if (p.groups() == p.x.shape(1) && p.groups() == p.y.shape(1)) {
    candidates.push_back({1, 0, 1});
  }
  std::vector<ParallelAxis> axes;
  for (std::vector<int64_t>& candidate : candidates) {
    const auto own = candidate.begin() + static_cast<int>(p.pass);
    const int64_t in_result = *own;
    candidate.erase(own);
    if (in_result != whole) axes.push_back({candidate, {in_result}});
  }
  return axes;
}

std::vector<ParallelAxis> ConvOp::summed_axes(const Operands& /*operands*/) const {
  if (settings_.pass != Pass::w) return {};
  return {{{0, 0}, {ParallelAxis::whole}}};
}

double ConvOp::relative_error(const Operands& operands) const {
  const Problem p(settings_, operands);
  return gemm::product_error(p.dtype(), compute_dtype(p.dtype()), p.k(), p.tf32);
}

double ConvOp::reference_cost(const Operands& operands) const {
  const Problem p(settings_, operands);
  return static_cast<double>(p.result().size()) * static_cast<double>(p.k());
}

double ConvOp::flops(const Operands& operands) const {
  const Problem p(settings_, operands);
  return 2 * static_cast<double>(p.y.size()) * static_cast<double>(p.taps() * p.w.shape(1));
}

bool ConvOp::prefers_channels_last(const Operands& operands) const {
  const Problem p(settings_, operands);
  const bool uses_tensor_cores = itemsize(p.dtype()) == 2 || p.tf32;
  return uses_tensor_cores && !is_depthwise(p.w.shape(), p.x.shape(1));
}

KernelEstimate ConvOp::kernel_estimate(const Operands& operands) const {
  const Problem p(settings_, operands);
  if (suits_cudnn(p)) {
    // A tile of tensor cores takes 64 channels, however few there are.
    const double filled =
        std::min(static_cast<double>(p.w.shape(1)) / (itemsize(p.dtype()) == 2 ? 64 : 8), 1.0);
    return {.implementation = "cuDNN", .flop_efficiency = filled, .launches = 5, .tf32 = p.tf32};
  }
  // For the input's gradient, our kernels also visit the taps that a stride skips.
  const double visited = 2 * reference_cost(operands);
  if (!is_depthwise(p.w.shape(), p.x.shape(1)))
    return {.implementation = "general kernel", .instructions = 2.2 * visited};
  const double per_flop = p.pass == Pass::w ? 18 : p.pass == Pass::x ? 8 : 4;
  return {.implementation = "depthwise kernel", .instructions = per_flop * visited};
}

}  // namespace snug::conv
