#include "fft/fused/schedule.h"

#include <snug/bytes.h>

#include <algorithm>
#include <bit>
#include <map>

namespace snug::fourier {
namespace {

/// By the number of complex points. A thread holds two butterflies of the last radix. Shared memory is
/// crossed between stages, so they are few; 16 values a thread are preferred to 32 at an equal count, for
/// occupancy.
const std::map<int64_t, std::vector<int>> whole_radices = {
    {16, {2, 8}},         {32, {4, 8}},         {64, {8, 8}},         {128, {16, 8}},
    {256, {16, 16}},      {512, {32, 16}},      {1024, {16, 8, 8}},   {2048, {16, 16, 8}},
    {4096, {16, 16, 16}}, {8192, {32, 16, 16}}, {16384, {32, 32, 16}}};

/// By the length of a split transform's rows, of which a block takes two.
const std::map<int64_t, std::vector<int>> row_radices = {{1024, {8, 16, 8}}, {2048, {8, 16, 16}}};

std::vector<int> column_radices(int rows) {
  if (rows <= 16) return {rows};
  if (rows <= 64) return {rows / 8, 8};
  if (rows <= 256) return {rows / 16, 16};
  return {rows / 64, 8, 8};
}

int column_points(DType real) { return real == f64 ? 2048 : 4096; }

/// Fewer columns to a block would waste most of each memory access.
constexpr int fewest_columns = 4;

/// In complex values. The kernels assert that these agree with their own counts.
struct SharedUse {
  int64_t buffer = 0;
  int64_t tables = 0;
};

SharedUse shared_use(int points, int lanes, const std::vector<int>& radices, bool shifted) {
  SharedUse use;
  int64_t done = lanes;
  for (size_t stage = 0; stage < radices.size(); done *= radices[stage++]) {
    if (shifted || stage > 0) use.tables += std::countr_zero(static_cast<unsigned>(radices[stage])) * done;
    const int64_t gaps = done < 16 ? points / std::max<int64_t>(16, done * radices[stage]) * done : 0;
    if (stage + 1 < radices.size()) use.buffer = std::max(use.buffer, points + gaps);
  }
  return use;
}

int words_in(DType real) { return static_cast<int>(itemsize(real) / itemsize(f32)); }

}  // namespace

int64_t largest_size(DType real) {
  return 2 * int64_t{column_points(real) / fewest_columns} * (real == f64 ? 1024 : 2048);
}

int64_t largest_unsplit_size(DType real) { return real == f64 ? 4096 : 8192; }

int BlockShape::threads() const {
  // Small teams share a block and its tables. In f64, 128 threads' values would not fit on sm_75.
  return team_size() <= 32 ? 128 / words_in(real) : team_size();
}

int64_t choose_split_rows(int64_t size, DType real, const GpuInfo& gpu) {
  const int64_t pairs = size / 2;
  if (whole_radices.contains(pairs) && row_shape(size, 1, real).shared_bytes <= gpu.shared_memory_per_block) {
    return 1;
  }
  // Longer rows make the columns short enough for two stages, but need twice the shared memory.
  return pairs / (real == f32 && pairs > 256 * int64_t{1024} ? 2048 : 1024);
}

BlockShape row_shape(int64_t size, int64_t split_rows, DType real) {
  const bool is_split = split_rows > 1;
  const int lanes = is_split ? 2 : 1;
  BlockShape shape{.real = real, .split_rows = split_rows, .row_length = size / 2 / split_rows};
  shape.radices = (is_split ? row_radices : whole_radices).at(shape.row_length);
  shape.points = lanes * static_cast<int>(shape.row_length);
  shape.per_thread = 2 * shape.radices.back();
  shape.frame_parts = split_rows / lanes;
  shape.registers = (shape.per_thread == 16 ? 80 : 128) * words_in(real);

  const SharedUse forward = shared_use(shape.points, lanes, shape.radices, is_split);
  const SharedUse inverse =
      shared_use(shape.points, 1, {shape.radices.rbegin(), shape.radices.rend()}, false);
  const int64_t team = shape.team_size();
  int64_t buffer = std::max(forward.buffer, inverse.buffer);
  if (team < 16) buffer = round_up(buffer, 16) + team;
  shape.shared_bytes =
      (shape.teams() * buffer + forward.tables + inverse.tables + 2 * team) * 2 * itemsize(real);
  return shape;
}

BlockShape column_shape(int64_t size, int64_t split_rows, DType real) {
  BlockShape shape{.real = real,
                   .radices = column_radices(static_cast<int>(split_rows)),
                   .points = column_points(real),
                   .per_thread = 16,
                   .split_rows = split_rows,
                   .row_length = size / 2 / split_rows,
                   .frame_parts = size / 2 / column_points(real),
                   .registers = 80 * words_in(real)};
  const SharedUse use =
      shared_use(shape.points, shape.points / static_cast<int>(split_rows), shape.radices, true);
  shape.shared_bytes = (use.buffer + use.tables) * 2 * itemsize(real);
  return shape;
}

}  // namespace snug::fourier
