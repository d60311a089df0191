#pragma once

#include "planner/draft.h"
#include "planner/region.h"

namespace snug::detail {

/// A region, and how many of its parts make a tile.
struct Tiling {
  Region region;
  int64_t tile_parts = 0;

  int64_t tiles() const { return ceil_div(region.parts, tile_parts); }
};

/// The bytes in which the tiles' shares of `output` add up. 0 if they can do so in `output` itself.
int64_t bytes_of_total(const Tensor& output);

/// Appends the nodes that take the place of those from the region's first to its last.
void append_tiles(const Tiling& tiling, const Draft& draft, const Usage& usage, std::vector<Node>& nodes);

}  // namespace snug::detail
