#include "attention/tiling.h"

#include <algorithm>

#include "jit/warpgroups.h"

namespace snug::attend {
namespace {

/// Returns the bytes of shared memory, as does the next.
int64_t tile_general(Tiling& t, const Problem& p, Role role, const GpuInfo& gpu) {
  const int64_t item = itemsize(p.dtype());
  const int64_t head_size = std::max(p.key_size(), p.value_size());
  // The backward pass holds twice as much, in shared memory and in registers.
  const bool is_forward = role == Role::out;
  // In bytes. The short one fits the 64 KiB of shared memory that every supported GPU has.
  int64_t longest_row =
      item == 4 && gpu.shared_memory_per_block >= (is_forward ? 96_KiB : 160_KiB) ? 512 : 256;
  // Each slice computes all the scores again, so wide heads do better with one large block and fewer slices.
  const bool is_large = item == 4 && is_forward && head_size > 128 && p.queries() > 64 &&
                        gpu.shared_memory_per_block >= 200_KiB;
  if (is_large) {
    longest_row = 1024;
    t.owned = 128;
  }
  t.slices = ceil_div(head_size * item, longest_row);
  t.width = round_up(ceil_div(head_size, t.slices), 16);
  t.step = item < 8 && t.width * item <= (is_forward ? 256 : 128) ? 64 : 32;
  while (t.step > 16 && t.step >= 2 * (role == Role::d_keys ? p.queries() : p.keys())) t.step /= 2;
  // Left to itself, the compiler takes a few registers more than leave room for a third block.
  if (item == 2 ? role == Role::d_queries && !p.mask.defined() : item == 4 && is_forward && !is_large)
    t.resident = 3;
  return ((is_forward ? 1 : 2) * t.owned + 2 * t.step) * (t.width * item + 16);
}

int64_t tile_warpgroups(Tiling& t, const Problem& p, Role role, const GpuInfo& gpu) {
  constexpr int64_t panel = 64, note_bytes = 16;
  const int64_t head_size = std::max(p.key_size(), p.value_size());
  // The results take up to 128 registers of a thread.
  const int64_t columns = role == Role::out ? p.value_size() : head_size;
  t.slices = ceil_div(columns, role == Role::d_keys ? 128 : 256);
  t.width = round_up(ceil_div(columns, t.slices), t.slices == 1 ? 16 : panel);
  const auto shared_bytes = [&] {
    const auto bytes = [](int64_t rows, int64_t size) { return rows * round_up(size, panel) * 2; };
    if (role == Role::out) return bytes(t.owned + 2 * t.step, p.key_size()) + bytes(2 * t.step, t.width);
    return bytes(2 * t.owned + 4 * t.step, t.slices * t.width) + 2 * t.step * note_bytes;
  };

  const int64_t visited = role == Role::d_keys ? p.queries() : p.keys();
  // Blocks of one warpgroup hide each other's softmax best. With wide heads only one block fits, so it has
  // two.
  if (role == Role::out && head_size > 128 && p.queries() > 64) t.owned = 128;
  // A shorter step needs fewer registers, which here leaves room for one more block.
  if (role == Role::d_keys && head_size <= 64) t.step = 32;
  while (t.step > 16 && (t.step >= 2 * visited || shared_bytes() > gpu.shared_memory_per_block)) t.step /= 2;
  if (head_size <= 64) t.resident = 4;
  return shared_bytes();
}

}  // namespace

bool suits_warpgroups(const Problem& problem) {
  return itemsize(problem.dtype()) == 2 && std::max(problem.key_size(), problem.value_size()) <= 512 &&
         std::ranges::all_of(problem.matrices(), has_aligned_rows);
}

bool prefers_warpgroups(const Problem& problem) {
  return suits_warpgroups(problem) &&
         (problem.keys() <= 96 || (problem.queries() > 1 && problem.queries() <= 64));
}

int64_t splits_of(const Problem& problem) {
  // Two blocks for each multiprocessor of a large card, each with enough keys to be worth its start.
  constexpr int64_t enough_blocks = 264, fewest_keys = 512;
  if (problem.pass == Pass::backward || problem.out.size() == 0) return 1;
  const int64_t blocks = problem.batch() * problem.heads() * ceil_div(problem.queries(), 64) *
                         ceil_div(problem.value_size(), 256);
  return std::max<int64_t>(std::min(enough_blocks / blocks, problem.keys() / fewest_keys), 1);
}

Tiling::Tiling(const Problem& problem, Role role, const GpuInfo& gpu)
    : on_warpgroups(role != Role::repair && jit::has_warpgroups(gpu) && suits_warpgroups(problem)) {
  grid.shared_bytes = (on_warpgroups ? tile_warpgroups : tile_general)(*this, problem, role, gpu);
  grid.threads = static_cast<int>(2 * owned);
  const bool owns_queries = role == Role::out || role == Role::d_queries;
  grid.blocks = checked_mul(problem.batch(), owns_queries ? problem.heads() : problem.key_heads());
  if (role != Role::repair)
    grid.blocks =
        checked_mul(grid.blocks, ceil_div(owns_queries ? problem.queries() : problem.keys(), owned) * slices *
                                     splits_of(problem));
}

KernelEstimate tiled_estimate(const Problem& problem, double flops) {
  const auto padding = [](int64_t rows) {
    return static_cast<double>(round_up(rows, 64)) / static_cast<double>(std::max<int64_t>(rows, 1));
  };
  // The backward pass computes the scores twice.
  const double work = flops * (problem.pass == Pass::forward ? 1 : 1.5) * padding(problem.queries()) *
                      padding(problem.keys());
  const double launches = (problem.pass == Pass::forward ? 2 : 4) + (problem.mask.defined() ? 2 : 0);
  if (suits_warpgroups(problem)) {
    // The softmax weighs more with small heads, and each slice of a wide one computes the scores again.
    const double per_flop = problem.key_size() > 256 ? 0.08 : problem.key_size() > 64 ? 0.053 : 0.065;
    return {.implementation = "wgmma kernel", .instructions = per_flop * work, .launches = launches};
  }
  // Large heads leave room for fewer blocks, or are cut into slices.
  const int64_t item = itemsize(problem.dtype());
  const double per_flop = item == 8 ? 2.5
                          : item == 4
                              ? 0.62 * (1 + static_cast<double>(ceil_div(problem.key_size(), 128) - 1) / 1.5)
                          : problem.key_size() > 64 ? 0.46
                                                    : 0.28;
  return {.implementation = "general kernel", .instructions = per_flop * work, .launches = launches};
}

}  // namespace snug::attend
