#pragma once

#include <snug/sharding.h>

#include "distributed/listing.h"

namespace snug::detail {

/// Traces `step` on this rank's inputs. Each gradient is summed over the ranks as soon as it is complete.
Listing list_step(const FlatStep& step, std::vector<Tensor> inputs, const World& world,
                  const ShardingOptions& options);

}  // namespace snug::detail
