#pragma once

#include <snug/plan.h>

#include <unordered_map>

#include "ir/ir.h"

namespace snug::detail {

/// A step after its passes, with a place for every byte.
struct PlannedStep {
  Ir ir;
  /// Its buffers start with the inputs, in order, and then the storages of the outputs.
  Plan plan;
  /// The place in `plan.buffers` of each storage, and of each node's workspace if it has one.
  std::unordered_map<const Storage*, size_t> buffer_of;
  std::vector<std::optional<size_t>> workspace_of;
  /// For each of `plan.buffers`. Null for a workspace.
  std::vector<std::shared_ptr<Storage>> storages;
};

/// Throws Error if a size is negative.
void check_options(const PoolOptions& options);

/// Runs the passes and places the buffers. While `fits` says no, it asks the ops to do with less workspace.
/// The result is the first that fits, or else the smallest.
PlannedStep plan_ir(const Ir& traced, const PoolOptions& options,
                    const std::function<bool(const PlannedStep&)>& fits);

}  // namespace snug::detail
