#include "support/emulator/scheduler.h"

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>
#include <vector>

#include "support/emulator/fiber.h"

namespace snug::test {
namespace {

constexpr int warp_size = 32;
constexpr int64_t guard_bytes = 4096;
constexpr std::byte poison{0xff};

struct Thread {
  enum class State : uint8_t { ready, at_barrier, at_exchange, done };

  Fiber fiber;
  State state = State::ready;
  unsigned mask = 0;
  unsigned long long value = 0;
};
using State = Thread::State;

/// One launch. Kernels reach it through plain function pointers, so there is one at a time.
class Scheduler {
 public:
  explicit Scheduler(const GridLaunch& launch)
      : launch_(launch),
        count_(launch.grid.threads),
        shared_(launch.grid.shared_bytes + guard_bytes, poison) {
    active = this;
    while (std::ssize(threads) < count_) threads.emplace_back();
    runtime_ = {.threads = static_cast<unsigned>(count_),
                .blocks = static_cast<unsigned>(launch.grid.blocks),
                .dynamic_shared = shared_.data(),
                .barrier = barrier,
                .exchange = exchange,
                .fail = fail};
  }

  void run_block(unsigned block) {
    runtime_.block = block;
    std::fill(launch_.static_shared.begin(), launch_.static_shared.end(), poison);
    std::fill_n(shared_.begin(), launch_.grid.shared_bytes, poison);
    for (int i = 0; i < count_; ++i) {
      threads[i].state = State::ready;
      threads[i].fiber.restart(run_thread);
    }
    const int warps = static_cast<int>(ceil_div(count_, warp_size));
    do {
      for (int i = 0; i < warps; ++i) run_warp(in_order(i, warps) * warp_size);
    } while (release_barrier());
  }

  void check_shared_guard() const {
    if (std::count(shared_.end() - guard_bytes, shared_.end(), poison) == guard_bytes) return;
    throw CudaError(fmt::format("emulator: {} wrote past its dynamic shared memory", launch_.name));
  }

 private:
  /// Odd blocks run backwards, so that a race shows whichever way it goes.
  int in_order(int i, int count) const { return runtime_.block % 2 == 0 ? i : count - 1 - i; }

  /// Until each of its threads is done or at the block's barrier.
  void run_warp(int first) {
    const int lanes = std::min(warp_size, count_ - first);
    do {
      for (int i = 0; i < lanes; ++i) {
        runtime_.thread = first + in_order(i, lanes);
        if (current().state == State::ready) current().fiber.resume();
        if (!failure_.empty()) throw_failure(failure_);
      }
    } while (release_exchanges(first, lanes));
  }

  bool release_exchanges(int first, int lanes) {
    unsigned alive = 0;
    unsigned waiting = 0;
    exchanged_.fill(~0ULL);
    for (int lane = 0; lane < lanes; ++lane) {
      const Thread& thread = threads[first + lane];
      if (thread.state != State::done) alive |= 1U << lane;
      if (thread.state != State::at_exchange) continue;
      waiting |= 1U << lane;
      exchanged_[lane] = thread.value;
    }
    if (waiting == 0) return false;

    bool released = false;
    for (int lane = 0; lane < lanes; ++lane) {
      if (threads[first + lane].state != State::at_exchange) continue;
      const unsigned group = threads[first + lane].mask & alive;
      unsigned arrived = 0;
      for (int other = 0; other < lanes; ++other) {
        if ((threads[first + other].mask & alive) == group) arrived |= waiting & 1U << other;
      }
      if (arrived != group) continue;
      for (int other = 0; other < lanes; ++other) {
        if ((group >> other & 1) == 0) continue;
        threads[first + other].state = State::ready;
        threads[first + other].mask = group;
      }
      released = true;
    }
    if (!released) throw_failure("a warp waits for a lane that never comes");
    return true;
  }

  bool release_barrier() {
    bool released = false;
    votes_ = 0;
    for (int i = 0; i < count_; ++i) {
      if (threads[i].state != State::at_barrier) continue;
      threads[i].state = State::ready;
      votes_ += static_cast<int>(threads[i].value);
      released = true;
    }
    return released;
  }

  [[noreturn]] void throw_failure(std::string_view what) const {
    throw CudaError(fmt::format("emulator: {}, in block {} and thread {} of {}", what, runtime_.block,
                                runtime_.thread, launch_.name));
  }

  // The rest runs on the fibers.

  static Thread& current() { return threads[active->runtime_.thread]; }

  static void wait(State state, unsigned long long value) {
    current().state = state;
    current().value = value;
    Fiber::pause();
  }

  static void run_thread() {
    active->launch_.run_thread(&active->runtime_, active->launch_.arguments);
    current().state = State::done;
  }

  static int barrier(bool vote) {
    wait(State::at_barrier, vote ? 1 : 0);
    return active->votes_;
  }

  static const unsigned long long* exchange(unsigned& mask, unsigned long long value) {
    current().mask = mask;
    wait(State::at_exchange, value);
    mask = current().mask;
    return active->exchanged_.data();
  }

  static void fail(const char* what, const char* file, unsigned line) {
    active->failure_ = fmt::format("{} at {}:{}", what, file, line);
    Fiber::pause();
  }

  static inline Scheduler* active = nullptr;
  static inline std::deque<Thread> threads;

  const GridLaunch& launch_;
  int count_;
  std::vector<std::byte> shared_;
  snug_emulator::Runtime runtime_{};
  std::array<unsigned long long, warp_size> exchanged_{};
  int votes_ = 0;
  std::string failure_;
};

}  // namespace

void run_grid(const GridLaunch& launch) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  Scheduler scheduler(launch);
  for (unsigned block = 0; block < launch.grid.blocks; ++block) scheduler.run_block(block);
  scheduler.check_shared_guard();
}

}  // namespace snug::test
