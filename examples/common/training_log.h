#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace example {

/// Prints a line about the steps since the one before: loss, speed, memory and time left.
class TrainingLog {
 public:
  TrainingLog(int64_t total_steps, int64_t items_in_step, int64_t steps_done = 0,
              std::string_view items = "tokens")
      : total_(total_steps), items_in_step_(items_in_step), steps_done_(steps_done), items_(items) {}

  void report(int64_t steps_done, double loss);
  /// Leaves out the time since the last line.
  void restart() { since_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  int64_t items_in_step_;
  int64_t steps_done_;
  std::string_view items_;
  Clock::time_point since_ = Clock::now();
};

}  // namespace example
