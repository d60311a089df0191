#include <snug/optim.h>
#include <snug/pointwise.h>

#include <algorithm>
#include <numbers>

#include "nn/checks.h"

namespace snug::optim {
namespace {

/// `remaining` maps the share of the decay that is done to the share of the way from the floor to the peak.
Tensor scheduled_rate(const Tensor& steps, const Schedule& schedule, Tensor (*remaining)(const Tensor&)) {
  nn::require_setting(schedule.warmup >= 0 && schedule.warmup <= schedule.total, "a schedule's warmup",
                      static_cast<double>(schedule.warmup), "from 0 to its total");
  nn::require_setting(schedule.peak >= 0, "a schedule's peak", schedule.peak, "0 or more");
  nn::require_setting(schedule.floor >= 0, "a schedule's floor", schedule.floor, "0 or more");

  // The first step already moves, and the last of the warm-up is at the peak.
  const Tensor rising = (steps + 1) / std::max<int64_t>(schedule.warmup, 1) * schedule.peak;
  const Tensor done = (steps - schedule.warmup) / std::max<int64_t>(schedule.total - schedule.warmup, 1);
  const Tensor falling = schedule.floor + (schedule.peak - schedule.floor) * remaining(minimum(done, 1));
  return where(steps < schedule.warmup, rising, falling);
}

}  // namespace

Tensor cosine_decay(const Arg& steps, const Schedule& schedule) {
  return scheduled_rate(steps, schedule,
                        [](const Tensor& done) { return (1 + cos(done * std::numbers::pi)) / 2; });
}

Tensor linear_decay(const Arg& steps, const Schedule& schedule) {
  return scheduled_rate(steps, schedule, [](const Tensor& done) { return 1 - done; });
}

}  // namespace snug::optim
