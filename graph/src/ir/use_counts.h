#pragma once

#include <snug/pointwise.h>
#include <snug/views.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace snug::detail {

/// Tracer::count_use for a tracer that defers.
class UseCounts {
 public:
  int64_t count(const Tensor& counter) {
    const auto found = std::find_if(counters_.begin(), counters_.end(),
                                    [&](const auto& known) { return same_view(known.first, counter); });
    return (found != counters_.end() ? *found : counters_.emplace_back(counter, 0)).second++;
  }

  /// Adds to each counter its number of uses, by ops of the current tracer.
  void advance() const {
    for (const auto& [counter, uses] : counters_) counter += uses;
  }

 private:
  std::vector<std::pair<Tensor, int64_t>> counters_;
};

}  // namespace snug::detail
