#include "comm/participation.h"

#include <utility>

namespace snug::comm {
namespace {
thread_local Participation* innermost_participation = nullptr;
}

Participation::Participation() : outer_(std::exchange(innermost_participation, this)) {}
Participation::~Participation() { innermost_participation = outer_; }

void Participation::note(const std::shared_ptr<Group>& group) {
  if (innermost_participation == nullptr || !group->is_connected()) return;
  std::shared_ptr<Group>& known = innermost_participation->group_;
  if (known && known != group) {
    throw CaptureError(fmt::format("a step can communicate in one world only, and {} uses a second",
                                   SourceLine::last_call().str()));
  }
  known = group;
}

}  // namespace snug::comm
