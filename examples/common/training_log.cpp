#include "common/training_log.h"

#include <fmt/format.h>
#include <snug/memory.h>

#include <cmath>

namespace example {

void TrainingLog::report(int64_t steps_done, double loss) {
  const std::chrono::duration<double> elapsed = Clock::now() - since_;
  const double pace = elapsed.count() / static_cast<double>(steps_done - steps_done_);
  const int64_t left = std::llround(pace * static_cast<double>(total_ - steps_done));
  fmt::print("step {}/{}  loss {:.6f}  {:.0f} {}/s  {}  {}:{:02}:{:02} left\n", steps_done, total_, loss,
             static_cast<double>(items_in_step_) / pace, items_,
             snug::format_bytes(snug::memory_stats().peak), left / 3600, left / 60 % 60, left % 60);
  std::fflush(stdout);
  steps_done_ = steps_done;
  restart();
}

}  // namespace example
