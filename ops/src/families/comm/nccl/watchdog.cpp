#include "comm/nccl/watchdog.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "backend/gpu.h"
#include "cuda/api.h"

namespace snug::comm {

using namespace std::chrono_literals;

struct Watchdog::State {
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  Membership member;
  Device gpu;
  Seconds timeout;

  std::mutex mutex;
  std::condition_variable changed;
  ncclComm_t communicator = nullptr;
  std::deque<detail::Event> watched;
  /// Left for the caller to destroy. That takes a lock of the driver's, which a copy to the host holds while
  /// it waits for a stuck collective, so here it would block the one thread that can end the wait.
  std::vector<detail::Event> finished;
  /// When the first of `watched` became the first.
  Clock::time_point since;
  std::exception_ptr failure;
  bool is_in_call = false;
  bool is_closing = false;
  bool is_closed = false;

  /// The caller holds the mutex.
  void fail(const std::exception_ptr& error) {
    if (failure) return;
    failure = error;
    // Before the abort lets any wait return.
    if (communicator != nullptr) detail::set_device_failure(gpu, failure);
    changed.notify_all();
  }

  void open(const ncclUniqueId& id) {
    ncclComm_t opened = nullptr;
    const ncclResult_t status = nccl().ncclCommInitRank(&opened, member.size, id, member.rank);
    if (status != ncclSuccess) {
      throw RankError(fmt::format("World::join: rank {} of {} could not join: {}", member.rank, member.size,
                                  describe(status)));
    }
    const Lock lock(mutex);
    communicator = opened;
    changed.notify_all();
  }

  /// Throws if the watched work has failed or is late. The caller holds the mutex.
  void inspect() {
    for (; !watched.empty(); watched.pop_front(), since = Clock::now()) {
      const cudaError_t status = cudaEventQuery(watched.front().get());
      if (status == cudaErrorNotReady) break;
      cuda::check(status, "cudaEventQuery");
      finished.push_back(std::move(watched.front()));
    }
    if (watched.empty()) return;
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t asked = nccl().ncclCommGetAsyncError(communicator, &state); asked != ncclSuccess)
      state = asked;
    if (state != ncclSuccess && state != ncclInProgress) throw lost_rank(member, describe(state));
    if (Clock::now() - since > timeout) throw lost_rank(member, timeout);
  }

  void run(const ncclUniqueId& id) {
    try {
      cuda::check(cudaSetDevice(gpu.index()), "cudaSetDevice");
      open(id);
      for (Lock lock(mutex); !failure && !(is_closing && watched.empty());) {
        changed.wait_for(lock, 20ms);
        inspect();
      }
      changed.notify_all();
    } catch (const std::exception&) {
      const Lock lock(mutex);
      fail(std::current_exception());
    }

    Lock lock(mutex);
    // A call that lasts longer is itself waiting for the lost rank, and the abort ends it.
    changed.wait_for(lock, 1s, [&] { return !is_in_call; });
    const auto close = failure ? nccl().ncclCommAbort : nccl().ncclCommDestroy;
    lock.unlock();
    // An abort stops the kernels at once, but returns only when the graphs that hold them are gone.
    if (const ncclResult_t status = communicator != nullptr ? close(communicator) : ncclSuccess;
        status != ncclSuccess)
      fmt::print(stderr, "snug: a world did not close: {}\n", describe(status));
    lock.lock();
    is_closed = true;
    changed.notify_all();
  }
};

Watchdog::Watchdog(const Membership& member, Device gpu, const ncclUniqueId& id, Seconds timeout)
    : state_(new State{member, gpu, timeout}) {
  nccl();
  std::thread([state = state_, id] { state->run(id); }).detach();
  State::Lock lock(state_->mutex);
  if (!state_->changed.wait_for(lock, timeout,
                                [&] { return state_->communicator != nullptr || state_->failure; })) {
    state_->fail(std::make_exception_ptr(
        RankError(fmt::format("World::join: rank {} waited {:g} s, and not all of the {} ranks came",
                              member.rank, timeout.count(), member.size))));
  }
  if (state_->failure) std::rethrow_exception(state_->failure);
}

Watchdog::~Watchdog() {
  State::Lock lock(state_->mutex);
  state_->is_closing = true;
  state_->changed.notify_all();
  state_->changed.wait(lock, [&] { return state_->watched.empty() || state_->failure; });
  // Closing may wait for a rank that is gone, and is then left to the thread.
  state_->changed.wait_for(lock, std::min<Seconds>(state_->timeout, 10s), [&] { return state_->is_closed; });
  if (state_->failure) detail::set_device_failure(state_->gpu, nullptr);
}

void Watchdog::call(const std::function<ncclResult_t(ncclComm_t)>& function) {
  State::Lock lock(state_->mutex);
  if (!state_->failure) {
    state_->is_in_call = true;
    lock.unlock();
    const ncclResult_t status = function(state_->communicator);
    lock.lock();
    state_->is_in_call = false;
    if (status != ncclSuccess)
      state_->fail(std::make_exception_ptr(lost_rank(state_->member, describe(status))));
  }
  if (state_->failure) std::rethrow_exception(state_->failure);
}

void Watchdog::watch(detail::Event end) {
  std::vector<detail::Event> finished;  // Destroyed after the mutex is released.
  const State::Lock lock(state_->mutex);
  finished.swap(state_->finished);
  if (state_->watched.empty()) state_->since = State::Clock::now();
  state_->watched.push_back(std::move(end));
}

void Watchdog::check() const {
  const State::Lock lock(state_->mutex);
  if (state_->failure) std::rethrow_exception(state_->failure);
}

}  // namespace snug::comm
