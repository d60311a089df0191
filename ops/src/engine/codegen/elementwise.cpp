// The kernel for a loop with no reduction: each thread takes a few vectors, in the order of the output.

#include <algorithm>
#include <bit>

#include "codegen/writer.h"

namespace snug::codegen {
namespace {

using loop::Access;
using loop::Loop;

constexpr int threads = 256;

/// Enough vectors for a thread to have 32 bytes of loads in flight, which at full occupancy covers the
/// latency of memory. A small loop needs its blocks more, and a long program its registers.
int64_t vectors_per_thread(const Loop& loop, int lanes) {
  const int64_t points = element_count(loop.shape);
  if (points / lanes < int64_t{2048} * threads || loop.program.cost() * lanes > 512) return 1;
  int64_t traffic = 0;
  for (const Access& input : loop.inputs) traffic += input.traffic(loop.shape);
  const int64_t bytes = std::max<int64_t>(traffic / points, 1) * lanes;
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(32 / bytes, 1, lanes == 1 ? 8 : 4));
}

Subkernel write_subkernel(const Loop& loop, int lane_count) {
  const Plane plane(loop, std::vector<bool>(loop.shape.size(), false));
  const Lanes lanes{Direction::columns, lane_count};
  const int64_t vectors = vectors_per_thread(loop, lane_count);
  const int64_t step = int64_t{threads} * lane_count;
  const auto inputs = static_cast<int>(loop.inputs.size());

  Writer out(plane);
  out.line("const Index first = Index(block) * {} + threadIdx.x * {};", step * vectors, lane_count);
  for (int i = 0; i < inputs; ++i) {
    if (out.is_loaded(i)) out.line("Vec<{}, {}> x{}[{}];", loop.inputs[i].dtype, lane_count, i, vectors);
  }
  // All loads come first and have no branch, so that they overlap. A thread past the end repeats the last
  // one.
  out.unroll("k", vectors);
  out.line("const Index c = at_most(first + k * {}, columns - {});", step, lane_count);
  for (int i = 0; i < inputs; ++i) {
    if (out.is_loaded(i)) out.load(i, fmt::format("x{}[k]", i), lanes);
  }
  out.close();

  out.unroll("k", vectors);
  out.line("const Index c = first + k * {};", step);
  out.line("const bool active = c < columns;");
  out.line("if (active) {{");
  out.compute_and_store(lanes, [](int input) { return fmt::format("x{}[k][l]", input); });
  out.close();
  out.close();
  return out.finish({ceil_div(plane.size(Direction::columns), step * vectors), threads});
}

/// `count` points of a loop with one axis. The launch gives a subkernel the addresses of the whole loop.
Subkernel write_range(Loop loop, int64_t first, int64_t count, int lanes) {
  loop.shape[0] = count;
  for (Access& input : loop.inputs) input.offset += first * input.strides[0];
  for (Access& output : loop.outputs) output.offset += first * output.strides[0];
  Subkernel subkernel = write_subkernel(loop, lanes);
  for (Slot& slot : subkernel.slots) {
    if (slot.kind != Slot::Kind::input && slot.kind != Slot::Kind::output) continue;
    const Access& access = (slot.kind == Slot::Kind::input ? loop.inputs : loop.outputs)[slot.value];
    slot.byte_offset = first * access.strides[0] * itemsize(access.dtype);
  }
  return subkernel;
}

}  // namespace

std::vector<Subkernel> elementwise_subkernels(Loop loop) {
  const auto by_traffic = [&](const Access& a, const Access& b) {
    return a.traffic(loop.shape) < b.traffic(loop.shape);
  };
  loop.coalesce(*std::max_element(loop.outputs.begin(), loop.outputs.end(), by_traffic));
  if (std::optional<Subkernel> tiled = transposing_subkernel(loop)) return {std::move(*tiled)};

  const Plane plane(loop, std::vector<bool>(loop.shape.size(), false));
  const int64_t points = plane.size(Direction::columns);
  // A long flat loop of any length keeps its vectors, and leaves the last few points to a block of their own.
  const bool may_have_tail = loop.shape.size() == 1 && points > 16384;
  const int lanes = plane.best_lanes(operands_of(loop), Direction::columns, may_have_tail);
  const int64_t tail = points % lanes;
  if (tail == 0) return {write_subkernel(loop, lanes)};
  return {write_range(loop, 0, points - tail, lanes), write_range(loop, points - tail, tail, 1)};
}

}  // namespace snug::codegen
