// Which products the pipelined kernel takes, how fast it should be, and its launch.

#include "gemm/pipelined.h"

#include <algorithm>

#include "codegen/plane.h"
#include "gemm/column_sums.h"
#include "gemm/grouped_pipelined.h"
#include "gemm/pipelined_source.h"

namespace snug::gemm {
namespace {

using loop::Access;
using loop::Fused;
using loop::Loop;

constexpr int64_t modelled_multiprocessors = 132;
/// So that a coordinate stays an i32 for a whole tile past the end.
constexpr int64_t longest_axis = int64_t{1} << 30;
/// Three stages of six boxes, eight boxes of results, the finishers' queues and the barriers.
constexpr int64_t shared_bytes = 26 * 8_KiB + 18_KiB + 128;

/// The stride of the first `count` axes of `t` as one axis, if they can be one. It is 0 if they have one
/// point.
std::optional<int64_t> merged_stride(const Tensor& t, int64_t count) {
  int64_t size = 1;
  int64_t stride = 0;
  for (int64_t axis = count; axis-- > 0; size *= t.shape(axis)) {
    if (t.shape(axis) == 1) continue;
    if (size == 1) stride = t.strides()[axis];
    if (t.strides()[axis] != stride * size) return {};
  }
  return stride;
}

struct Extent {
  int64_t size, stride;
};

std::optional<Pipelined::Operand> as_operand(const Tensor& t, Extent lines, Extent terms, Extent batch) {
  const bool is_along_k = terms.stride == 1;
  const auto [inner, outer] = is_along_k ? std::pair(terms, lines) : std::pair(lines, terms);
  if (inner.stride != 1 || outer.stride < inner.size || batch.stride < 0 || t.alignment() < 16 ||
      (outer.stride | batch.stride) % 8 != 0 ||
      std::max(outer.stride, batch.stride) > BoxSource::longest_stride ||
      std::max({inner.size, outer.size, batch.size}) > longest_axis || !t.storage()->is_addressed()) {
    return {};
  }
  const bool is_shared = batch.stride == 0;
  return {{{nullptr, inner.size, outer.size, is_shared ? 1 : batch.size, outer.stride,
            is_shared ? outer.stride : batch.stride},
           is_along_k}};
}

std::optional<size_t> bias_of(const Operands& core) {
  for (size_t i = 2; i < core.inputs.size(); ++i) {
    const Tensor& t = core.inputs[i];
    if (!varies_along_rows(Access::of(t)) && t.strides().back() == 1 && t.alignment() >= 4) return i;
  }
  return {};
}

/// Whether a warp of finishers reads and writes whole cache lines.
bool moves_in_vectors(const Fused& fused) {
  const Loop& loop = fused.epilogue.value().loop;
  std::vector<bool> is_row(loop.shape.size(), true);
  is_row.back() = false;
  const codegen::Plane plane(loop, is_row);
  const auto suits = [&](const Access& access) {
    return !access.storage->is_addressed() || !varies_along_rows(access) ||
           plane.lane_access(access, codegen::Direction::columns, 8) != codegen::LaneAccess::scattered;
  };
  const auto input_suits = [&](const Access& input) {
    return (fused.slice_of(input) && !fused.keeps_result) || suits(input);
  };
  const auto addend_suits = [&](const Tensor& t) {
    return t.dtype() == fused.core.outputs[0].dtype() && suits(Access::of(t));
  };
  return std::ranges::all_of(loop.inputs, input_suits) && std::ranges::all_of(loop.outputs, suits) &&
         std::all_of(fused.core.inputs.begin() + 2, fused.core.inputs.end(), addend_suits);
}

PipelinedShape shape_of(const Pipelined& product, const PipelinedSchedule& schedule) {
  const auto narrow = [](int64_t count) { return static_cast<uint32_t>(count); };
  return {
      narrow(product.rows),
      narrow(product.columns),
      narrow(product.terms),
      narrow(product.batches),
      narrow(product.groups.likely_row_tiles(product.rows, Pipelined::tile_rows * schedule.cluster_rows)),
      narrow(ceil_div(product.columns * product.slices, Pipelined::tile_columns * schedule.cluster_columns)),
      product.left.source.batches > 1,
      product.right.source.batches > 1};
}

int64_t rounds_of(const Pipelined& product, const PipelinedSchedule& schedule, int64_t multiprocessors) {
  return ceil_div(shape_of(product, schedule).tiles(), multiprocessors / schedule.cluster());
}

/// Of a multiprocessor, for one tile.
constexpr double cycles_per_term = 16;

double multiplying_cycles(const Pipelined& product) {
  constexpr double to_round = 500;
  return cycles_per_term *
             static_cast<double>(round_up(product.groups.likely_terms(product.terms), Pipelined::box_side)) +
         to_round;
}

double finishing_cycles(const Pipelined& product, const Fused& fused, int finishers) {
  // A thread has 128 elements of a patch, and a lone warp issues about every other cycle.
  constexpr double per_instruction = 128 * 2;
  const Loop& loop = fused.epilogue.value().loop;
  const int64_t operands = std::ssize(loop.inputs) + std::ssize(loop.outputs) +
                           std::ssize(fused.core.inputs) - (product.bias ? 3 : 2);
  const auto instructions = static_cast<double>(loop.program.cost() + 2 * operands);
  return per_instruction * instructions * static_cast<double>(ceil_div(8 / product.slices, finishers));
}

/// A pair of blocks saves the most traffic if it shares the columns, unless it then takes more rounds.
PipelinedSchedule choose_schedule(const Pipelined& product, const Fused& fused, int64_t multiprocessors) {
  const std::array<PipelinedSchedule, 3> schedules = {{{2, 1}, {1, 2}, {1, 1}}};
  PipelinedSchedule schedule = std::ranges::min(schedules, {}, [&](const PipelinedSchedule& each) {
    return rounds_of(product, each, multiprocessors);
  });
  // A fourth finisher slows the multipliers a little.
  if (finishing_cycles(product, fused, schedule.finishers) > 0.8 * multiplying_cycles(product))
    schedule.finishers = 4;
  return schedule;
}

}  // namespace

bool varies_along_rows(const Access& access) {
  return std::any_of(access.strides.begin(), access.strides.end() - 1, [](int64_t s) { return s != 0; });
}

double seconds_alone(const Loop& loop) {
  constexpr double bytes_per_second = 3.4e12;
  double traffic = 0;
  for (const auto* accesses : {&loop.inputs, &loop.outputs}) {
    for (const Access& access : *accesses) traffic += static_cast<double>(access.traffic(loop.shape));
  }
  return traffic / bytes_per_second + modelled_launch_seconds;
}

std::optional<Pipelined> Pipelined::of(const Fused& fused) {
  const Tensor& a = fused.core.inputs[0];
  const Tensor& b = fused.core.inputs[1];
  const Loop& loop = fused.epilogue.value().loop;
  if ((a.dtype() != f16 && a.dtype() != bf16) || b.dtype() != a.dtype() ||
      fused.core.outputs[0].dtype() != a.dtype() || fused.slices > 2 || loop.shape.back() % 8 != 0) {
    return {};
  }
  const int64_t batch_rank = a.ndim() - 2;
  const std::optional<int64_t> left_batch = merged_stride(a, batch_rank);
  const std::optional<int64_t> right_batch = merged_stride(b, batch_rank);
  const std::optional<int64_t> folded = right_batch == 0 ? merged_stride(a, batch_rank + 1) : std::nullopt;
  if (!right_batch || (!left_batch && !folded)) return {};

  const int64_t terms = a.shape(-1);
  const Extent rows =
      folded ? Extent{a.size() / terms, *folded} : Extent{a.shape(-2), a.strides()[batch_rank]};
  const int64_t batches = a.size() / terms / rows.size;
  const std::optional<Operand> left =
      as_operand(a, rows, {terms, a.strides().back()}, {batches, folded ? 0 : left_batch.value()});
  const std::optional<Operand> right = as_operand(b, {b.shape(-1), b.strides().back()},
                                                  {terms, b.strides()[batch_rank]}, {batches, *right_batch});
  const std::optional<std::vector<int>> sums = column_sums(loop);
  if (!left || !right || !sums || !moves_in_vectors(fused)) return {};
  const Pipelined product{rows.size, loop.shape.back(),   terms, batches, fused.slices, *left,
                          *right,    bias_of(fused.core), *sums};
  if (shape_of(product, {}).tiles() > longest_axis || (!sums->empty() && product.partial_rows() == 1))
    return {};
  return product;
}

double Pipelined::efficiency(const Fused& fused) const {
  const PipelinedSchedule schedule = choose_schedule(*this, fused, modelled_multiprocessors);
  const double multiplying = multiplying_cycles(*this);
  const double finishing = finishing_cycles(*this, fused, schedule.finishers);
  const auto rounds = static_cast<double>(rounds_of(*this, schedule, modelled_multiprocessors));
  // The two roles share the registers' ports and the power, so the shorter does not hide whole.
  const auto [shorter, longer] = std::minmax(multiplying, finishing);
  const double cycles = rounds * (longer + 0.2 * shorter) + shorter;
  const double full_tiles = static_cast<double>(batches * rows) * static_cast<double>(columns * slices) /
                            (tile_rows * tile_columns);
  return full_tiles / modelled_multiprocessors * cycles_per_term *
         static_cast<double>(groups.likely_terms(terms)) / cycles;
}

std::unique_ptr<Launch> Pipelined::prepare(const Fused& fused, const Target& target) const {
  PipelinedSchedule schedule = choose_schedule(*this, fused, target.gpu.multiprocessors);
  // The tests' emulator runs one block at a time.
  if (target.device.is_cpu()) schedule.cluster_rows = schedule.cluster_columns = 1;
  const PipelinedShape shape = shape_of(*this, schedule);
  const PipelinedSource source = pipelined_source(*this, fused, schedule);
  const int64_t clusters = std::min<int64_t>(shape.tiles(), target.gpu.multiprocessors / schedule.cluster());
  const std::shared_ptr<Launch> list =
      groups.ragged == Ragged::none ? nullptr : prepare_tile_list(*this, schedule, shape, clusters, target);
  const codegen::SlotKernel kernel{jit::load(source.text, target)->kernel("matmul"),
                                   {clusters * schedule.cluster(), schedule.threads(), shared_bytes},
                                   source.slots,
                                   nullptr};
  const std::shared_ptr<Launch> totals = sums.empty() ? nullptr : prepare_totals(*this, fused, target);
  return jit::make_launch([kernel, list, totals, shape, a = left.source, b = right.source,
                           device = target.device](const Addresses& at) {
    PipelinedShape sizes = shape;
    sizes.list = at.workspace;
    if (list) list->enqueue(at);
    kernel.launch(at, tensor_map(a, at.inputs[0], device), tensor_map(b, at.inputs[1], device), sizes);
    if (totals) totals->enqueue(at);
  });
}

}  // namespace snug::gemm
