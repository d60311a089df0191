// The kernel for an elementwise loop whose input and output run along different axes. A block reads a tile in
// the input's order and writes it in the output's, through shared memory, so that both use whole sectors.

#include <algorithm>
#include <bit>

#include "codegen/writer.h"

namespace snug::codegen {
namespace {

using loop::Access;
using loop::Loop;

constexpr int threads = 256;
constexpr int64_t tile_points = 4096;
constexpr int64_t tile_side = 64;
constexpr int64_t most_shared_bytes = 48_KiB;

bool is_transposed(const Loop& loop, const Access& input) {
  return !input.indexed && input.traffic(loop.shape) >= element_count(loop.shape) &&
         std::abs(input.strides.back()) > 1 && input.fastest_axis() != loop.shape.size() - 1;
}

/// The input's fastest axis, and then the axes that continue it in memory, until they span a tile.
std::vector<size_t> leading_axes(const Loop& loop, const Access& input) {
  std::vector<size_t> axes;
  int64_t span = 1;
  const std::vector<int64_t> order = Layout{loop.shape, input.strides}.axes_by_stride();
  for (auto axis = order.rbegin(); axis != order.rend() && span < tile_side; ++axis) {
    if (input.strides[*axis] == 0) continue;
    if (*axis == std::ssize(loop.shape) - 1) break;
    axes.insert(axes.begin(), *axis);
    span *= loop.shape[*axis];
  }
  return axes;
}

struct Tile {
  int64_t rows;
  int64_t columns;

  /// The elements from one column of the tile to the next. One word more than a column spreads a row over the
  /// banks.
  int64_t pitch(const Access& input) const { return rows + std::max<int64_t>(4 / itemsize(input.dtype), 1); }
  int64_t bytes(const Access& input) const {
    return round_up(columns * pitch(input) * itemsize(input.dtype), 16);
  }
};

/// Loads the tile of an input, along its rows, into `tile<input>`.
void write_staging(Writer& out, const Plane& plane, const Tile& tile, int input, int64_t shared_offset) {
  const Access& access = plane.loop().inputs[input];
  const int lanes = plane.best_lanes({&access}, Direction::rows);
  const int64_t vectors = tile_points / lanes / threads;
  const auto place = [&] {
    out.unroll("k", vectors);
    out.line("const u32 item = threadIdx.x + k * {};", threads);
    out.line("const u32 tr = item % {0} * {1}, tc = item / {0};", tile.rows / lanes, lanes);
  };
  out.line("{0}* tile{1} = dynamic_shared<{0}>({2});", access.dtype, input, shared_offset);
  out.line("Vec<{}, {}> x{}[{}];", access.dtype, lanes, input, vectors);
  place();
  out.line("const Index r = at_most(first_row + tr, rows - {}), c = at_most(first_column + tc, columns - 1);",
           lanes);
  out.load(input, fmt::format("x{}[k]", input), {Direction::rows, lanes});
  out.close();
  place();
  out.line("UNROLL for (int l = 0; l < {0}; ++l) tile{1}[tc * {2} + tr + l] = x{1}[k][l];", lanes, input,
           tile.pitch(access));
  out.close();
}

Subkernel write_subkernel(const Plane& plane, size_t fastest_row_axis) {
  const Loop& loop = plane.loop();
  const auto tile_rows =
      plane.serves_all()
          ? tile_side
          : static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(plane.size(Direction::rows), tile_side)));
  const Tile tile{tile_rows, tile_points / tile_rows};
  const int64_t tiles_across = ceil_div(plane.size(Direction::columns), tile.columns);
  const auto inputs = static_cast<int>(loop.inputs.size());

  Writer out(plane);
  out.line("const u32 tiles_across = {};", out.slot({Slot::Kind::number, tiles_across}));
  out.line("const Index first_row = Index(block / tiles_across) * {};", tile.rows);
  out.line("const Index first_column = Index(block % tiles_across) * {};", tile.columns);

  std::vector<bool> is_staged(inputs, false);
  std::vector<const Access*> direct = operands_of(loop);
  int64_t shared_bytes = 0;
  for (int i = 0; i < inputs; ++i) {
    const Access& input = loop.inputs[i];
    is_staged[i] = is_transposed(loop, input) && input.fastest_axis() == fastest_row_axis &&
                   shared_bytes + tile.bytes(input) <= most_shared_bytes;
    if (!is_staged[i]) continue;
    write_staging(out, plane, tile, i, shared_bytes);
    shared_bytes += tile.bytes(input);
    std::erase(direct, &input);
  }
  out.line("__syncthreads();");

  const Lanes lanes{Direction::columns, plane.best_lanes(direct, Direction::columns)};
  out.unroll("k", tile_points / lanes.count / threads);
  out.line("const u32 item = threadIdx.x + k * {};", threads);
  out.line("const u32 tr = item / {0}, tc = item % {0} * {1};", tile.columns / lanes.count, lanes.count);
  out.line("const Index r = first_row + tr, c = first_column + tc;");
  out.line("const bool active = r < rows && c < columns;");
  out.line("if (active) {{");
  for (int i = 0; i < inputs; ++i) {
    if (!out.is_loaded(i) || is_staged[i]) continue;
    out.line("Vec<{}, {}> x{};", loop.inputs[i].dtype, lanes.count, i);
    out.load(i, fmt::format("x{}", i), lanes);
  }
  out.compute_and_store(lanes, [&](int i) {
    return is_staged[i] ? fmt::format("tile{}[(tc + l) * {} + tr]", i, tile.pitch(loop.inputs[i]))
                        : fmt::format("x{}[l]", i);
  });
  out.close();
  out.close();
  return out.finish(
      {checked_mul(ceil_div(plane.size(Direction::rows), tile.rows), tiles_across), threads, shared_bytes});
}

}  // namespace

std::optional<Subkernel> transposing_subkernel(const Loop& loop, Sizes sizes) {
  if (loop.shape.size() < 2 || element_count(loop.shape) < tile_points) return {};
  const auto input = std::find_if(loop.inputs.begin(), loop.inputs.end(),
                                  [&](const Access& a) { return is_transposed(loop, a); });
  if (input == loop.inputs.end()) return {};

  // The rows are the input's leading axes in its order, and the columns are all the others in the output's.
  std::vector<size_t> order = leading_axes(loop, *input);
  const size_t row_axes = order.size();
  if (row_axes == 0) return {};
  std::vector<bool> is_row(row_axes, true);
  for (size_t axis = 0; axis < loop.shape.size(); ++axis) {
    if (std::count(order.begin(), order.end(), axis) == 0) order.push_back(axis);
  }
  is_row.resize(order.size(), false);
  Loop arranged = loop;
  arranged.select_axes(order);

  // A few interleaved streams, as from planes to pixels, are served as well by the cache.
  const Plane plane(arranged, is_row, sizes);
  constexpr int64_t shortest_run = 16;
  if (plane.run_length(arranged.outputs[0], Direction::columns) < shortest_run) return {};
  if (plane.serves_all() && plane.size(Direction::rows) < shortest_run) return {};
  return write_subkernel(plane, row_axes - 1);
}

}  // namespace snug::codegen
