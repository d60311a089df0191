#include "codegen/reduction_schedule.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace snug::codegen {
namespace {

using loop::Access;
using loop::Loop;
using Keep = ReductionSchedule::Keep;

constexpr int warp = 32;
constexpr int usual_threads = 256;
// Enough blocks of that size to fill the largest cards.
constexpr int64_t enough_blocks = 1024;
// Under this, 16 vectors for each thread would leave too few blocks to fill the card.
constexpr int64_t few_points = 3 << 20;

int power_of_two_for(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, limit)));
}

std::vector<const Access*> streamed_operands(const Plane& plane) {
  std::vector<const Access*> operands = operands_of(plane.loop());
  std::erase_if(operands, [&](const Access* access) {
    return access->indexed || !plane.loop().varies_in_row(*access);
  });
  return operands;
}

/// Those, and the tables from which neighbouring rows gather neighbouring elements, as a sum of embeddings
/// does.
std::vector<const Access*> vectored_operands(const Plane& plane) {
  const loop::Loop& loop = plane.loop();
  std::vector<const Access*> operands = streamed_operands(plane);
  for (const Access& input : loop.inputs) {
    if (input.indexed && !input.is_mapped() && plane.run_length(input, Direction::rows) > 1)
      operands.push_back(&input);
  }
  return operands;
}

Direction contiguous_direction(const Plane& plane) {
  const loop::Loop& loop = plane.loop();
  int64_t along_rows_less_columns = 0;
  for (const Access* access : vectored_operands(plane)) {
    const int64_t traffic = access->traffic(loop.shape);
    along_rows_less_columns += loop.reduced[access->fastest_axis().value()] ? -traffic : traffic;
  }
  return along_rows_less_columns > 0 ? Direction::rows : Direction::columns;
}

/// The bytes of the kept inputs at one point.
int64_t kept_bytes(const Plane& plane) {
  int64_t bytes = 0;
  for (const Access& input : plane.loop().inputs) bytes += is_kept(plane, input) ? itemsize(input.dtype) : 0;
  return std::max<int64_t>(bytes, 1);
}

/// As many vectors as `bytes` of registers hold, but no more than `points` in all.
int64_t vectors_within(const Plane& plane, int lanes, int64_t bytes, int64_t points) {
  return std::max<int64_t>(std::min(bytes / (kept_bytes(plane) * lanes), points / lanes), 1);
}

/// Aims at `fewest_blocks`, each with at least `fewest_batches` of vectors.
void split_if_few_rows(const Plane& plane, ReductionSchedule& schedule, int64_t fewest_blocks = enough_blocks,
                       int64_t fewest_batches = 2) {
  const int64_t columns = plane.size(Direction::columns);
  const int64_t batch = schedule.column_step() * schedule.vectors;
  const int64_t batches = ceil_div(columns, batch);
  const int64_t row_blocks = schedule.row_blocks(plane);
  // A second launch costs about as much as a few batches.
  if (row_blocks >= fewest_blocks / 2 || batches <= 2 * fewest_batches) return;
  // With much work, several waves of blocks even out the last one.
  const int64_t blocks = std::clamp(batches * row_blocks / 32, fewest_blocks, 8 * enough_blocks);
  schedule.split_columns = batch * std::max(ceil_div(batches, blocks / row_blocks), fewest_batches);
  // With little, as for one token's scores, each multiprocessor should have some.
  const int64_t few_vectors = ceil_div(batches * schedule.vectors * row_blocks, enough_blocks / 8);
  if (schedule.direction == Direction::columns && !plane.is_generic() && few_vectors <= schedule.vectors) {
    schedule.vectors = few_vectors;
    // Where arithmetic sets the time, that matters more than wide loads.
    constexpr int heavy_cost = 64;
    const bool half_are_idle = ceil_div(columns, schedule.column_step()) * row_blocks <= enough_blocks / 16;
    if (half_are_idle && schedule.lanes > 1 && plane.loop().program.cost() >= heavy_cost) schedule.lanes /= 2;
    schedule.split_columns = schedule.column_step() * few_vectors;
  }
  schedule.splits = ceil_div(columns, schedule.split_columns);
}

int64_t most_held_vectors(const Plane& plane, int lanes) { return vectors_within(plane, lanes, 160, 32); }

/// The threads for a row that stays in their registers, or 0 if it is too long for that.
int threads_to_hold_row(const Plane& plane, int lanes) {
  const int most_threads = plane.is_generic() ? usual_threads : 512;
  const int64_t row_vectors = plane.size(Direction::columns) / lanes;
  int64_t wanted = ceil_div(row_vectors, most_held_vectors(plane, lanes));
  if (wanted > most_threads) return 0;
  // 128 bytes at a time, or half that if a thread would have too few points to make up for its merges and the
  // row's own values.
  constexpr int64_t enough_points = 16;
  const int usual = warp / std::min(lanes, 4);
  wanted = std::max<int64_t>(wanted, row_vectors * lanes < usual * enough_points ? usual / 2 : usual);
  // More threads for a row while there are too few rows to fill a GPU.
  while (wanted * 2 <= most_threads &&
         wanted * plane.size(Direction::rows) < enough_blocks * usual_threads / 4)
    wanted *= 2;
  wanted = std::min(wanted, row_vectors);
  if (wanted <= warp || plane.is_generic()) return power_of_two_for(wanted, most_threads);
  return static_cast<int>(round_up(ceil_div(row_vectors, ceil_div(row_vectors, wanted)), warp));
}

/// One kernel for every length: a row is read again for each pass, which the cache serves.
ReductionSchedule for_any_row(const Plane& plane) {
  constexpr int64_t vectors = 8;
  const int64_t columns = plane.size(Direction::columns);
  const int64_t to_fill_gpu = enough_blocks * usual_threads / plane.size(Direction::rows);
  const int64_t wanted =
      std::max(std::min<int64_t>(ceil_div(columns, vectors), warp), std::min(to_fill_gpu, columns));
  const int threads = power_of_two_for(wanted, usual_threads);
  ReductionSchedule schedule{
      .row_threads = usual_threads / threads, .column_threads = threads, .vectors = vectors};
  split_if_few_rows(plane, schedule, enough_blocks / 4);
  return schedule;
}

ReductionSchedule in_registers(const Plane& plane, int lanes, int threads) {
  ReductionSchedule schedule{.lanes = lanes,
                             .row_threads = std::max(usual_threads / threads, 1),
                             .column_threads = threads,
                             .keep = Keep::registers};
  schedule.vectors = ceil_div(plane.size(Direction::columns), schedule.column_step());
  if (!plane.is_generic()) return schedule;
  // Long rows fill more than half of a thread's registers, so two kernels serve them all.
  const int64_t quarter = ceil_div(most_held_vectors(plane, lanes), 4);
  schedule.vectors = round_up(schedule.vectors, quarter);
  schedule.sure_vectors = schedule.vectors - quarter;
  return schedule;
}

/// For rows that are too long for registers.
ReductionSchedule along_columns(const Plane& plane, int lanes, const GpuInfo& gpu) {
  ReductionSchedule schedule{.direction = Direction::columns, .lanes = lanes};
  const int64_t columns = plane.size(Direction::columns);
  schedule.column_threads = usual_threads;
  schedule.vectors = vectors_within(plane, lanes, 64, std::max<int64_t>(8 * lanes, 16));
  // A row in pieces, as a channel is among images, is split unless two would fit on a multiprocessor.
  const bool is_in_pieces = std::ranges::count(plane.loop().reduced, true) > 1;
  const bool is_long = checked_mul(columns, kept_bytes(plane)) > 112_KiB;
  // Several waves of blocks even out the last, unless each would then have to merge too many partial results.
  const bool wants_waves =
      is_in_pieces || (plane.size(Direction::rows) >= 16 && Passes(plane.loop()).count() > 2);
  // A stencil's taps are not loaded a batch ahead, so only more threads hide their latency. In a later pass
  // each block would merge more partial results.
  const bool has_taps =
      std::ranges::any_of(plane.loop().inputs, &Access::is_mapped) && Passes(plane.loop()).count() == 1;
  split_if_few_rows(plane, schedule, wants_waves && is_long ? 4 * enough_blocks : enough_blocks,
                    has_taps ? 1 : 2);
  constexpr int64_t other_shared_bytes = 2_KiB;
  const int64_t shared_bytes = checked_mul(columns, kept_bytes(plane)) + other_shared_bytes;
  if (schedule.splits == 1 && Passes(plane.loop()).count() > 1 &&
      shared_bytes <= gpu.shared_memory_per_block) {
    schedule.keep = Keep::shared_memory;
    // One or two such rows fit on a multiprocessor, and they must still keep 1,024 threads loading.
    schedule.column_threads = 2 * shared_bytes <= gpu.shared_memory_per_block ? 512 : 1024;
  }
  return schedule;
}

ReductionSchedule along_rows(const Plane& plane, int widest, bool has_subrows) {
  // Large states, such as a norm's statistics, are slow to merge. Fewer and narrower blocks leave fewer.
  const int64_t states = state_bytes(plane.loop());
  const bool are_large = states >= 16;
  // A sum of wide loads that stores nothing else does best in one wave of blocks.
  const Passes passes(plane.loop());
  const bool only_reads = widest > 1 && passes.count() == 1 && passes.storing == 0;
  // From 2^24 points on, the loads in flight matter more than the merges.
  const int64_t points = element_count(plane.loop().shape);
  const bool merges_matter = points >= few_points && points < int64_t{1} << 24;
  const int64_t blocks = enough_blocks / (are_large && merges_matter ? 4 : are_large || only_reads ? 2 : 1);
  const int usual_row_threads = are_large ? warp / 2 : warp;
  // Each lane has its own states in registers, so fewer lanes leave room for more threads.
  int lanes = power_of_two_for(std::max<int64_t>(64 / states, 4), widest);
  const int64_t columns = plane.size(Direction::columns);
  // Rows that take several passes stay in registers if a few threads can hold one, and best if one can.
  // Subrows are merged between launches, which no register outlives.
  const bool may_hold = passes.count() > 1 && !plane.is_generic() && !has_subrows;
  const int64_t held_points = std::min<int64_t>(128 / kept_bytes(plane), 32);
  if (may_hold && columns * std::min(lanes, 2) <= held_points &&
      plane.size(Direction::rows) >= enough_blocks * usual_threads / 4) {
    while (columns * lanes > held_points) lanes /= 2;
    return {.direction = Direction::rows,
            .lanes = lanes,
            .row_threads = usual_threads,
            .vectors = columns,
            .keep = Keep::registers};
  }
  ReductionSchedule schedule{.direction = Direction::rows, .lanes = lanes};
  const int64_t row_vectors = plane.size(Direction::rows) / lanes;
  schedule.vectors = vectors_within(plane, lanes, 128, std::clamp<int64_t>(8 * lanes, 16, 64));
  if (!plane.serves_all())
    schedule.vectors =
        std::min<int64_t>(schedule.vectors, plane.is_generic() ? power_of_two_for(columns, warp) : columns);
  // What a thread should load to make up for merging its states.
  const int64_t fewest_vectors = !are_large ? schedule.vectors : points < few_points ? 8 : 16;

  // Threads share a row only as far as it takes to fill a GPU, as they must then merge their results.
  const int64_t wanted =
      std::min(ceil_div(blocks * usual_threads, row_vectors), ceil_div(columns, fewest_vectors));
  const bool is_small = points <= int64_t{1} << 20;
  const int fewest_row_threads = power_of_two_for(row_vectors, is_small ? warp / 4 : usual_row_threads);
  schedule.column_threads = power_of_two_for(wanted, usual_threads / fewest_row_threads);
  const int holders = power_of_two_for(ceil_div(columns, schedule.vectors), usual_threads);
  if (may_hold && holders <= warp) {
    schedule.column_threads = std::max(schedule.column_threads, holders);
    schedule.vectors = ceil_div(columns, schedule.column_threads);
    schedule.keep = Keep::registers;
  }
  schedule.row_threads = usual_threads / schedule.column_threads;
  split_if_few_rows(plane, schedule, blocks, are_large ? ceil_div(fewest_vectors, schedule.vectors) : 2);
  return schedule;
}

/// How many rows a thread should take whole, if they are short enough for that and most operands are dense.
/// Otherwise 0.
int short_rows_per_thread(const Plane& plane) {
  constexpr int64_t fewest_rows = 32768, most_points = 32, most_bytes = 128, enough_bytes = 48;
  const int64_t columns = plane.size(Direction::columns);
  if (plane.serves_all() || plane.size(Direction::rows) < fewest_rows || columns > most_points) return 0;
  int64_t dense_less_others = 0, item = 0, shortest_run = columns;
  for (const Access* access : streamed_operands(plane)) {
    const int64_t traffic = access->traffic(plane.loop().shape), run = dense_run(plane, *access);
    dense_less_others += run > 0 ? traffic : -traffic;
    if (run == 0) continue;
    item = std::max(item, itemsize(access->dtype));
    shortest_run = std::min(shortest_run, run);
  }
  // Rows of whole sectors, if they have several, are shared by a few threads as well.
  const int64_t bytes = columns * item;
  if (dense_less_others <= 0 || bytes > most_bytes || (bytes % 32 == 0 && shortest_run * item >= 64))
    return 0;
  // Nor should a thread store more than a sector of the rows' values.
  int64_t most_rows = 16;
  for (const Access& output : plane.loop().outputs)
    most_rows =
        std::min(most_rows, plane.loop().varies_in_row(output) ? most_rows : 32 / itemsize(output.dtype));
  int rows = 1;
  const auto has_too_little = [&] { return rows * bytes < enough_bytes || rows * shortest_run * item < 16; };
  while (has_too_little() && rows * columns <= most_points && rows < most_rows) rows *= 2;
  return rows;
}

ReductionSchedule with_short_rows(const Plane& plane, int lanes) {
  while (plane.size(Direction::rows) % lanes != 0) lanes /= 2;
  return {.direction = Direction::rows,
          .lanes = lanes,
          .row_threads = usual_threads / 2,
          .vectors = plane.size(Direction::columns),
          .keep = Keep::registers,
          .has_short_rows = true};
}

Plane plane_of(const Loop& loop, Sizes sizes) {
  std::vector<bool> is_row = loop.reduced;
  is_row.flip();
  return {loop, is_row, sizes};
}

/// The loop without reducing its last axis, if walking along whole rows would use only part of each cache
/// line.
std::optional<Loop> with_subrows(const Loop& loop) {
  constexpr int64_t cache_line = 128;
  // Below these, the further launches and the subrows' partial results cost more than they save.
  constexpr int64_t fewest_points = 1 << 19, shortest_subrow = 64;
  const Access& lead = loop.busiest();
  const int64_t run = loop.shape.back();
  const auto row_axes = std::ranges::count(loop.reduced, false);
  const bool is_interleaved = row_axes > 0 && lead.strides.back() == 1 && lead.strides[row_axes - 1] == run;
  if (!is_interleaved || run * itemsize(lead.dtype) >= cache_line ||
      loop.row_length() / run < shortest_subrow || element_count(loop.shape) < fewest_points) {
    return {};
  }
  Loop divided = loop;
  divided.reduced.back() = false;
  return divided;
}

}  // namespace

Passes::Passes(const loop::Loop& loop) {
  const std::vector<int> stages = loop.program.stages();
  reducing = *std::max_element(stages.begin(), stages.end());
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    if (loop.varies_in_row(loop.outputs[i]))
      storing = std::max({storing, reducing, stages[loop.program.results[i]] + 1});
  }
}

std::vector<bool> Passes::needed_in(int pass, const Loop& loop) const {
  const loop::Program& program = loop.program;
  const std::vector<int> stages = program.stages();
  std::vector<int> roots;
  for (size_t id = 0; id < stages.size(); ++id) {
    const loop::Instruction& instruction = program.code[id];
    if (instruction.code == loop::Instruction::Code::reduce && stages[id] == pass)
      roots.insert(roots.end(), instruction.args.begin(), instruction.args.end());
  }
  for (size_t i = 0; pass == storing && i < loop.outputs.size(); ++i) {
    if (loop.varies_in_row(loop.outputs[i])) roots.push_back(program.results[i]);
  }
  return program.needed_for(roots, false);
}

bool is_kept(const Plane& plane, const Access& input) {
  const loop::Loop& loop = plane.loop();
  return !input.indexed && loop.varies_in_row(input) &&
         (input.traffic(loop.shape) > plane.size(Direction::columns) * itemsize(input.dtype) ||
          (plane.size(Direction::rows) == 1 && input.storage->is_addressed()));
}

int64_t dense_run(const Plane& plane, const Access& access) {
  if (!access.storage->is_addressed() || access.indexed) return 0;
  const int64_t item = itemsize(access.dtype);
  int64_t starts = access.storage->alignment() | access.offset * item;
  Layout layout{plane.loop().shape, access.strides};
  int64_t run = plane.size(Direction::columns);
  for (size_t axis = plane.shape(Direction::rows).size(); axis < layout.shape.size(); ++axis) {
    if (layout.is_contiguous()) return starts % 16 == 0 ? run : 0;
    starts |= layout.strides[axis] * item;
    run /= std::exchange(layout.shape[axis], 1);
  }
  return 0;
}

Loop coalesced(Loop loop) {
  loop.coalesce(loop.busiest());
  return loop;
}

int64_t rows_left_over(const Loop& loop, Sizes sizes) {
  if (is_brief(loop) || std::ranges::count(loop.reduced, false) != 1) return 0;
  // A multiple of 16 rows keeps the operands of the rest as aligned as they were.
  return short_rows_per_thread(plane_of(loop, sizes)) > 1 ? loop.shape[0] % 16 : 0;
}

int64_t state_bytes(const loop::Instruction& reduction) {
  if (reduction.code != loop::Instruction::Code::reduce) return 0;
  if (reduction.args.size() > 1) return 16;  // A value and its position.
  const int64_t words = reduction.reduction == loop::Reduction::deviance ? 4 : 1;
  return words * std::max<int64_t>(itemsize(reduction.dtype), 4);
}

int64_t state_bytes(const Loop& loop) {
  int64_t bytes = 0;
  for (const loop::Instruction& instruction : loop.program.code) bytes += state_bytes(instruction);
  return std::max<int64_t>(bytes, 1);
}

ScheduledReduction::ScheduledReduction(Loop loop, const GpuInfo& gpu, Sizes sizes)
    : loop_(coalesced(std::move(loop))),
      in_subrows_(with_subrows(loop_)),
      whole_(plane_of(loop_, sizes)),
      plane_(plane_of(in_subrows_ ? *in_subrows_ : loop_, sizes)) {
  if (const int rows = in_subrows_ ? 0 : short_rows_per_thread(plane_); rows > 0) {
    schedule_ = with_short_rows(plane_, rows);
    return;
  }
  const int64_t subrows = in_subrows_ ? loop_.shape.back() : 1;
  const Direction direction = subrows > 1 ? Direction::rows : contiguous_direction(plane_);
  const int lanes = plane_.best_lanes(
      direction == Direction::rows ? vectored_operands(plane_) : streamed_operands(plane_), direction);
  if (direction == Direction::rows) {
    schedule_ = along_rows(plane_, lanes, subrows > 1);
    schedule_.subrows = subrows;
  } else if (plane_.serves_all()) {
    schedule_ = for_any_row(plane_);
  } else if (const int threads = threads_to_hold_row(plane_, lanes); threads > 0) {
    schedule_ = in_registers(plane_, lanes, threads);
  } else {
    const Plane aligned = plane_.aligned_to(loop_.busiest());
    const bool may_align = !is_brief(loop_) && plane_.shape(Direction::columns).size() == 1 &&
                           loop_.busiest().strides.back() == 1;
    const int wider = may_align ? aligned.best_lanes(streamed_operands(aligned), direction, true) : 1;
    if (wider > lanes) plane_ = aligned;
    schedule_ = along_columns(plane_, std::max(lanes, wider), gpu);
  }
}

ReductionSchedule schedule_in_block(const Plane& plane, int threads, int rows) {
  constexpr int64_t spare_bytes = 64;
  ReductionSchedule schedule{.lanes = plane.best_lanes(streamed_operands(plane), Direction::columns),
                             .row_threads = rows,
                             .column_threads = threads / rows};
  int64_t point_bytes = 0;
  for (const Access& input : plane.loop().inputs)
    point_bytes +=
        input.storage->is_addressed() && plane.loop().varies_in_row(input) ? itemsize(input.dtype) : 0;
  const int64_t most =
      std::clamp<int64_t>(spare_bytes / std::max<int64_t>(point_bytes * schedule.lanes, 1), 1, 8);
  const int64_t needed = ceil_div(plane.size(Direction::columns), schedule.column_step());
  schedule.vectors = std::min(needed, most);
  schedule.holds_all = needed <= most;
  schedule.keep = schedule.holds_all ? Keep::registers : Keep::nowhere;
  return schedule;
}

ReductionSchedule schedule_stores(const Plane& plane, const ReductionSchedule& split) {
  // The split's one wave of blocks is the faster if it fills the card and reads from L2.
  const int64_t points = element_count(plane.loop().shape);
  if (!split.merges_apart() || plane.is_generic() || (points >= few_points && points < int64_t{1} << 23))
    return split;
  ReductionSchedule schedule = split;
  const int64_t columns = plane.size(Direction::columns);
  schedule.lanes = plane.best_lanes(vectored_operands(plane), Direction::rows);
  const int fewest_row_threads = power_of_two_for(plane.size(Direction::rows) / schedule.lanes, warp / 2);
  schedule.column_threads = power_of_two_for(columns, usual_threads / fewest_row_threads);
  schedule.row_threads = usual_threads / schedule.column_threads;
  // A thread has two batches at most, and less where that would leave multiprocessors idle.
  const int64_t own = std::clamp<int64_t>(points / schedule.lanes / (enough_blocks / 4 * usual_threads), 1,
                                          ceil_div(columns, schedule.column_threads));
  schedule.vectors = std::min(own, vectors_within(plane, schedule.lanes, 64, 32));
  schedule.split_columns =
      schedule.column_step() * schedule.vectors * std::min<int64_t>(own / schedule.vectors, 2);
  schedule.splits = ceil_div(columns, schedule.split_columns);
  return schedule;
}

ReductionSchedule schedule_merge(const Plane& plane, const ReductionSchedule& split) {
  ReductionSchedule schedule{.direction = Direction::rows, .splits = split.splits, .subrows = split.subrows};
  const int64_t partials = split.splits * split.subrows;
  // A thread waits for each of its partial results in turn, so it has only one if a wave of blocks allows
  // that. Otherwise neighbouring rows share sectors.
  const int64_t spread = enough_blocks / 4 * usual_threads / plane.size(Direction::rows);
  schedule.column_threads =
      power_of_two_for(std::min(partials, std::max<int64_t>(spread, warp)), usual_threads);
  schedule.row_threads = usual_threads / schedule.column_threads;
  return schedule;
}

}  // namespace snug::codegen
