#include <snug/reduce.h>
#include <snug/views.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/tracer.h"
#include "jit/module.h"
#include "lines.h"
#include "reduce/reference.h"

namespace snug {
namespace {

constexpr int threads = 256;
constexpr int64_t warp = 32;
/// The most loads that a lane has in flight.
constexpr int64_t batch = 8;

/// How the lines along the last axis are dealt out to threads.
struct Partition {
  int64_t lines;
  int64_t length;
  /// The threads that share a segment.
  int64_t lanes;
  int64_t segments = 1;

  /// A segment of several is whole batches, so that none reaches into the next.
  int64_t segment_length() const {
    return segments == 1 ? length : round_up(ceil_div(length, segments), batch * lanes);
  }
  int64_t loads() const { return std::min(batch, ceil_div(segment_length(), lanes)); }
  jit::Grid grid() const {
    return {.blocks = ceil_div(checked_mul(lines * segments, lanes), threads), .threads = threads};
  }
};

Partition partition(const Tensor& out) {
  // About half of what a large GPU can hold at once. It is fixed so that results are the same on every GPU.
  constexpr int64_t wanted_threads = 1 << 17;
  // Cutting the lines costs another read of the input, which fewer segments than this do not repay.
  constexpr int64_t fewest_segments = 4;
  constexpr int64_t batches_in_segment = 8;

  const int64_t length = out.shape(-1);
  // When lines lie side by side, a warp reads memory in order with one thread on each.
  const bool is_interleaved = out.strides().back() >= 8;
  const int64_t lanes =
      is_interleaved ? 1 : static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(length, warp)));
  Partition result{out.size() / length, length, lanes};
  const int64_t segments =
      std::min(wanted_threads / lanes / result.lines, length / (lanes * batch * batches_in_segment));
  if (segments >= fewest_segments) {
    result.segments = segments;
    result.segments = ceil_div(length, result.segment_length());
  }
  return result;
}

/// Unsigned for integers, because that is the arithmetic that wraps.
std::string sum_type(DType out) { return is_integer(out) ? "u64" : to_string(compute_dtype(out)); }

/// The parameter `P` of the templates in scan.cuh.
std::string describe(std::string_view name, const Partition& split, DType in_dtype, const Layout& in,
                     DType out_dtype, const Layout& out) {
  return fmt::format(R"(struct {} {{
  using In = {};
  using Out = {};
  using Sum = {};
  static constexpr u64 lines = {};
  static constexpr i64 length = {}, segment_length = {}, in_stride = {}, out_stride = {};
  static constexpr int threads = {}, lanes = {}, batch = {};
  static DEVICE i64 in_start([[maybe_unused]] u64 line) {{ return {}; }}
  static DEVICE i64 out_start([[maybe_unused]] u64 line) {{ return {}; }}
}};
)",
                     name, in_dtype, out_dtype, sum_type(out_dtype), split.lines, split.length,
                     split.segment_length(), in.strides.back(), out.strides.back(), threads, split.lanes,
                     split.loads(), detail::line_start_expression(in), detail::line_start_expression(out));
}

constexpr std::string_view scan_kernel = R"(#include "reduce/kernels/scan.cuh"
extern "C" __global__ void __launch_bounds__(Data::threads) cumsum(const Data::In* in, Data::Out* out, const Data::Sum* totals) {
  await_inputs();
  scan_segments<Data>(in, out, totals);
}
)";

constexpr std::string_view totals_kernels = R"(
extern "C" __global__ void __launch_bounds__(Data::threads) cumsum_totals(const Data::In* in, Data::Sum* totals) {
  await_inputs();
  sum_segments<Data>(in, totals);
}
extern "C" __global__ void __launch_bounds__(Data::threads) cumsum_of_totals(Totals::Out* totals) {
  await_inputs();
  scan_segments<Totals>(totals, totals, nullptr);
}
)";

/// One kernel if there are lines enough to fill a GPU. Otherwise two more first find where each segment
/// starts.
std::unique_ptr<Launch> prepare_cumsum(const Tensor& in, const Tensor& out, const Target& target) {
  const Partition data = partition(out);
  const Partition totals{data.lines, data.segments, warp};
  const bool has_segments = data.segments > 1;
  std::string source =
      describe("Data", data, in.dtype(), in.layout(), out.dtype(), out.layout()).append(scan_kernel);
  if (has_segments) {
    const DType dtype = compute_dtype(out.dtype());
    const Layout layout{{data.lines, data.segments}, {1, data.lines}};
    source += describe("Totals", totals, dtype, layout, dtype, layout).append(totals_kernels);
  }
  const auto module = jit::load(source, target);
  const auto scan = module->kernel("cumsum");
  const auto sum_segments = has_segments ? module->kernel("cumsum_totals") : nullptr;
  const auto scan_totals = has_segments ? module->kernel("cumsum_of_totals") : nullptr;
  return jit::make_launch([=](const Addresses& at) {
    if (has_segments) {
      sum_segments->launch(data.grid(), at.stream, at.inputs[0], at.workspace);
      scan_totals->launch(totals.grid(), at.stream, at.workspace);
    }
    scan->launch(data.grid(), at.stream, at.inputs[0], at.outputs[0], at.workspace);
  });
}

class CumsumOp final : public detail::LinewiseOp {
 public:
  std::string name() const override { return "cumsum"; }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override { return {"scan kernel"}; }
  std::string cache_key() const override { return name(); }

  void reference(const Operands& host) const override { reference::cumsum(host.inputs[0], host.outputs[0]); }

  int64_t workspace(const Operands& operands, const WorkspaceLimits& /*limits*/) const override {
    const Tensor& out = operands.outputs[0];
    const Partition split = partition(out);
    return split.segments == 1 ? 0 : split.lines * split.segments * itemsize(compute_dtype(out.dtype()));
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_cumsum(operands.inputs[0], operands.outputs[0], target);
  }

  double relative_error(const Operands& operands) const override {
    // The roundings along the longest chain of additions add up as a random walk does.
    const Partition split = partition(operands.outputs[0]);
    const int64_t chain = split.segment_length() / split.lanes + split.segments;
    return epsilon(compute_dtype(operands.outputs[0].dtype())) *
           (16 + 2 * std::sqrt(static_cast<double>(chain)));
  }
};

}  // namespace

Tensor cumsum(const Arg& t, int64_t axis) {
  axis = normalize_axis(axis, t.ndim(), "cumsum");
  const auto forward = [&] {
    Tensor result = empty(t.shape(), is_inexact(t.dtype()) ? t.dtype() : i64, t.device());
    run(std::make_shared<CumsumOp>(), {moveaxis(t, axis, -1)}, {moveaxis(result, axis, -1)});
    return result;
  };
  return detail::differentiable({t}, forward, [axis](const Backward& b) {
    return std::vector{flip(cumsum(flip(b.grads[0], axis), axis), axis)};
  });
}

}  // namespace snug
