#pragma once

#include <snug/op.h>

#include "core/tracer.h"

// Memory that shows stray reads and writes, on any device.

namespace snug::test {

/// Storage between two runs of guard bytes. All of it starts as NaN, or as -1 for integers.
std::shared_ptr<Storage> guarded_storage(Device device, int64_t bytes);

/// Throws std::logic_error, saying that `who` wrote outside `what`, if `storage` has guards that changed.
void check_guards(const std::shared_ptr<Storage>& storage, std::string_view who, std::string_view what);

/// Runs a node's kernels with a guarded workspace, waits, and checks the guards of all that it was given.
void launch_guarded(const Node& node, Target target, const WorkspaceLimits& limits = {},
                    bool is_generic = false);

/// While it lives, this thread's new tensors have guards, which are checked after each op.
class GuardedOps final : public detail::Tracer {
 public:
  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override;
  void record(Node node) override;
  bool defers() const override { return false; }
  void require_values(const Tensor& tensor, std::string_view action) const override;

 private:
  detail::TracerScope scope_{*this};
};

}  // namespace snug::test
