#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace snug::detail {

/// Bytes that are needed from kernel `first` to kernel `last`, both included.
struct Block {
  int64_t bytes;
  int64_t first;
  int64_t last;
};

/// For each kernel, and then 0.
std::vector<int64_t> bytes_in_use(const std::vector<Block>& blocks, size_t kernels);

struct Placement {
  /// For each block. Blocks that are needed at the same time do not overlap.
  std::vector<int64_t> offsets;
  int64_t size = 0;
  /// The most bytes that are needed at one time, which no placement can beat.
  int64_t lower_bound = 0;
  /// The first kernel that needs that many.
  int64_t fullest = 0;
};

/// Puts each block in the lowest gap among those that are alive with it, in the best of a few orders. It
/// takes near-linear time.
Placement place(const std::vector<Block>& blocks);

}  // namespace snug::detail
