#pragma once

#include "comm/group.h"

namespace snug::comm {

/// Learns which world this thread communicates in, until the end of its scope. A capture needs that even when
/// its step throws half-way, as the other ranks are then waiting to hear from it.
class Participation {
 public:
  Participation();
  ~Participation();
  Participation(const Participation&) = delete;
  Participation& operator=(const Participation&) = delete;

  /// Tells the innermost one, if any. Throws CaptureError if it has been told of another world.
  static void note(const std::shared_ptr<Group>& group);

  /// Null unless a world with other processes in it was noted.
  const std::shared_ptr<Group>& group() const { return group_; }

 private:
  Participation* outer_;
  std::shared_ptr<Group> group_;
};

}  // namespace snug::comm
