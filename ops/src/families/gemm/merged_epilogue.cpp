// A GEMM with a merged loop as its epilogue. It runs as the pipelined kernel, or apart: as the library's
// product and then the loop. That is the way on other cards, and wherever a race finds it faster.

#include <snug/views.h>

#include <algorithm>
#include <numeric>

#include "gemm/blas_calls.h"
#include "gemm/column_sums.h"
#include "gemm/gemm_op.h"
#include "gemm/pipelined.h"
#include "gemm/rivals.h"
#include "jit/module.h"
#include "jit/named_launch.h"
#include "jit/warpgroups.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using loop::Access;
using loop::Fused;
using loop::Loop;

constexpr std::string_view pipelined_name = "pipelined kernel";
constexpr std::string_view apart_name = "cuBLASLt and a loop";

/// A shorter product would not repay the time to compile a rival.
constexpr double least_flops_to_race = 4e9;

thread_local int always_merges = 0;

/// The same work on the transposed result.
void transpose_all(Fused& fused) {
  std::swap(fused.core.inputs[0], fused.core.inputs[1]);
  for (Tensor& t : fused.core.inputs) t = transpose(t);
  fused.core.outputs[0] = transpose(fused.core.outputs[0]);
  Loop& loop = fused.epilogue.value().loop;
  std::vector<size_t> axes(loop.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.back(), axes[axes.size() - 2]);
  loop.select_axes(axes);
}

/// The two nodes, and where the product is in between.
struct Apart {
  Apart(const Fused& fused, const Settings& settings) : core(fused.core) {
    Loop after = fused.epilogue.value().loop;
    if (fused.keeps_result) output = 0;
    const Operands all = fused.operands();
    for (size_t i = 0; !output && i < all.outputs.size(); ++i) {
      if (can_hold_product(all.outputs[i], all, settings)) output = i;
    }
    if (output) core.outputs[0] = all.outputs[*output];
    const Tensor& product = core.outputs[0];
    const std::vector<Tensor> slices = chunk(product, fused.slices, -1);
    for (Access& input : after.inputs) {
      const std::optional<int64_t> slice = fused.slice_of(input);
      if (slice) input = Access::of(slices[*slice]);
      offsets.push_back(slice ? (input.offset - product.layout().offset) * itemsize(input.dtype) : 0);
    }
    loop = after.to_node({});
    product_bytes = output ? 0 : round_up(product.nbytes(), 256);
  }

  bool can_hold_product(const Tensor& t, const Operands& all, const Settings& settings) const {
    const auto overlaps = [&](const Tensor& input) { return may_overlap(input, t); };
    if (t.shape() != core.outputs[0].shape() || t.dtype() != core.outputs[0].dtype() ||
        t.layout().overlaps_itself() || std::ranges::any_of(all.inputs, overlaps))
      return false;
    const Problem there({core.inputs, {t}}, settings);
    return there.batch_size() == Problem(core, settings).batch_size() && !to_blas_calls(there).empty();
  }

  int64_t workspace(const WorkspaceLimits& limits) const {
    return product_bytes + std::max(core.op->workspace(core, limits), loop.op->workspace(loop, limits));
  }

  Node core, loop;
  /// The node's output that holds the product, which the loop then overwrites. Otherwise the workspace does.
  std::optional<size_t> output;
  int64_t product_bytes;
  /// For each input of the loop that is a slice of the product, its distance from the start.
  std::vector<int64_t> offsets;
};

class ApartLaunch final : public jit::NamedLaunch {
 public:
  ApartLaunch(const Fused& fused, const Apart& apart, const Settings& settings, Target target)
      : places_(fused.writer().places),
        offsets_(apart.offsets),
        output_(apart.output),
        product_bytes_(apart.product_bytes),
        first_output_(fused.keeps_result ? 1 : 0) {
    target.workspace = apart.core.op->workspace(apart.core, {.gemm = target.workspace - product_bytes_});
    core_ = prepare_usual(Problem(apart.core, settings), target);
    loop_ = apart.loop.op->prepare(apart.loop, target);
  }

  void enqueue(const Addresses& at) const override {
    Addresses own = of_core(at);
    core_->enqueue(own);
    auto* const product = static_cast<std::byte*>(own.outputs[0]);
    own.inputs.clear();
    for (size_t i = 0; i < places_.size(); ++i)
      own.inputs.push_back(places_[i] ? at.inputs[places_[i].value()] : product + offsets_[i]);
    own.outputs = {at.outputs.begin() + first_output_, at.outputs.end()};
    loop_->enqueue(own);
  }

  bool wants_tuning() const override { return core_->wants_tuning(); }
  void tune(const Addresses& at) override { core_->tune(of_core(at)); }
  std::string_view implementation() const override {
    const std::string_view of_core = dynamic_cast<const jit::NamedLaunch&>(*core_).implementation();
    return of_core == "cuBLASLt" ? apart_name : of_core;
  }

 private:
  Addresses of_core(Addresses at) const {
    at.outputs = {output_ ? at.outputs[*output_] : at.workspace};
    at.workspace = static_cast<std::byte*>(at.workspace) + product_bytes_;
    return at;
  }

  std::unique_ptr<Launch> core_, loop_;
  std::vector<std::optional<size_t>> places_;
  std::vector<int64_t> offsets_;
  std::optional<size_t> output_;
  int64_t product_bytes_;
  ptrdiff_t first_output_;
};

}  // namespace

std::optional<Rival> GemmOp::pipelined_rival(const Operands& operands, const Target& target) const {
  if (settings_.activation != Activation::none || !jit::has_warpgroups(target.gpu) ||
      itemsize(operands.inputs[0].dtype()) != 2 || flops(operands) < least_flops_to_race) {
    return {};
  }
  // Stand-ins, which the rival may keep. Those of aligned operands claim no more than is true.
  Fused fused{.core = {operands, std::make_shared<GemmOp>(*this)}};
  for (auto* tensors : {&fused.core.inputs, &fused.core.outputs}) {
    for (Tensor& t : *tensors) {
      if (t.alignment() < 16) return {};
      t = {Storage::symbolic(t.device(), t.storage()->bytes(), 0), t.dtype(), t.layout()};
    }
  }
  const Tensor out = fused.core.outputs[0];
  fused.core.outputs[0] = detail::placeholder(out.shape(), out.dtype(), out.device());
  fused.epilogue = {0, Loop::assignment(out, fused.core.outputs[0])};
  const bool swaps_operands = out.strides().back() != 1;
  if (swaps_operands) transpose_all(fused);
  const std::optional<Pipelined> product = Pipelined::of(fused);
  constexpr double least_efficiency = 0.25;
  if (!product || product->efficiency(fused) < least_efficiency) return {};
  return Rival{pipelined_name, [=] {
                 const std::shared_ptr<Launch> launch = product->prepare(fused, target);
                 return jit::make_launch([=](Addresses at) {
                   if (swaps_operands) std::swap(at.inputs[0], at.inputs[1]);
                   launch->enqueue(at);
                 });
               }};
}

AlwaysMerges::AlwaysMerges() { ++always_merges; }
AlwaysMerges::~AlwaysMerges() { --always_merges; }

std::optional<Node> GemmOp::lower_merged(Fused fused) const {
  if (settings_.activation != Activation::none) return {};
  // The kernel's columns must be the axis along which most traffic runs.
  const Operands all = fused.operands();
  const auto distinct = [](const Tensor& t) { return detail::unbroadcast(t).size(); };
  const Tensor largest = std::ranges::max(all.outputs, {}, distinct);
  if (fused.slices == 1 && largest.strides().back() != 1) transpose_all(fused);
  const std::optional<Pipelined> product = Pipelined::of(fused);
  if (!product) return {};

  // The rates of a large product and of a loop, and the gap between two kernels. The library too leaves part
  // of the card idle in its last round.
  constexpr double flops_per_second = 750e12, bytes_per_second = 3.4e12, launch_seconds = 2e-6,
                   library_share = 0.95;
  const Loop& loop = fused.epilogue.value().loop;
  double traffic = 0;
  for (const auto* accesses : {&loop.inputs, &loop.outputs}) {
    for (const Access& access : *accesses) traffic += static_cast<double>(access.traffic(loop.shape));
  }
  const double ideal = flops(fused.core) / flops_per_second;
  const double apart = ideal / library_share / kernel_estimate(fused.core).flop_efficiency +
                       traffic / bytes_per_second + launch_seconds;
  if (ideal / product->efficiency(fused) + launch_seconds > apart && always_merges == 0) return {};
  return fused.to_node();
}

int64_t GemmOp::fused_workspace(const Fused& fused, const WorkspaceLimits& limits) const {
  const std::optional<Pipelined> product = Pipelined::of(fused);
  return std::max(Apart(fused, settings_).workspace(limits), product ? totals_workspace(*product, fused) : 0);
}

KernelEstimate GemmOp::fused_estimate(const Fused& fused) const {
  const std::optional<Pipelined> product = Pipelined::of(fused);
  if (!product) return kernel_estimate(fused.core);
  return {.implementation = pipelined_name,
          .flop_efficiency = product->efficiency(fused),
          .launches = product->sums.empty() ? 2.0 : 4.0};
}

std::unique_ptr<Launch> GemmOp::prepare_fused(const Fused& fused, const Target& target) const {
  const std::optional<Pipelined> product = Pipelined::of(fused);
  const auto prepare_apart = [&] {
    return std::make_unique<ApartLaunch>(fused, Apart(fused, settings_), settings_, target);
  };
  if (!product || !jit::has_warpgroups(target.gpu)) return prepare_apart();

  // Both are prepared now, as they need the operands.
  const auto rival = [](std::string_view name, const std::shared_ptr<Launch>& launch) {
    return Rival{name, [launch] { return launch; }};
  };
  std::vector rivals = {rival(pipelined_name, product->prepare(fused, target))};
  if (target.device.is_cuda()) rivals.push_back(rival(apart_name, prepare_apart()));
  std::string key = fused.name();
  const Operands all = fused.operands();
  for (const auto* tensors : {&all.inputs, &all.outputs}) {
    for (const Tensor& t : *tensors) key += fmt::format("; {} by {}", t.spec(), format_shape(t.strides()));
  }
  return fastest_of(std::move(rivals), key, Problem(fused.core, settings_), target);
}

}  // namespace snug::gemm
