#pragma once

#include <functional>

#include "backend/backend.h"
#include "comm/nccl/api.h"
#include "comm/transport.h"

namespace snug::comm {

/// Owns an NCCL communicator, on a thread of its own. NCCL waits for a lost rank for ever: in the calls that
/// open and close a communicator, and in its kernels. So the caller waits for that thread only up to the
/// timeout, and the thread aborts kernels that pass it.
class Watchdog {
 public:
  /// Throws RankError if the others do not come.
  Watchdog(const Membership& member, Device gpu, const ncclUniqueId& id, Seconds timeout);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// Calls NCCL, unless a rank was lost. Throws RankError if one was, or if the call fails.
  void call(const std::function<ncclResult_t(ncclComm_t)>& function);
  /// Gives the work before `end` the timeout, from when the work watched before it has finished.
  void watch(detail::Event end);
  void check() const;

 private:
  /// It outlives this object if the thread is stuck in NCCL.
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace snug::comm
