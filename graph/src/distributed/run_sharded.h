#pragma once

#include "distributed/listing.h"
#include "distributed/shards.h"

namespace snug::detail {

/// Has the current tracer run this rank's share of a listing, and returns its outputs, whole.
///
/// A flat loop over sharded storages runs on the shards, and its results are sharded in turn. Any other op
/// gets what it reads gathered, and a rank keeps its own part of what that op writes.
std::vector<Tensor> run_sharded(Listing listing, Shards& shards);

}  // namespace snug::detail
