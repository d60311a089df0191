#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "gemm/problem.h"

// Where no rule tells which of several ways to run a product is fastest, a capture races them.

namespace snug::gemm {

/// The winner of the race named `key` that this process has used, or else the one in the disk cache. So all
/// its launches of one problem agree, whatever other processes write there.
std::optional<size_t> known_winner(const std::string& key, size_t candidates);

/// The winner that this process has used, or else the one that `race` gives, which is then recorded.
size_t settle_winner(const std::string& key, size_t candidates, const std::function<size_t()>& race);

/// Queues one run of a candidate.
using RunCandidate = std::function<void(size_t candidate, const Addresses& at)>;

/// The fastest of `count` candidates, by timing `repeats` runs at a time. The first wins unless another is
/// clearly faster.
size_t race_on_gpu(size_t count, int repeats, const RunCandidate& enqueue, Device gpu, const Addresses& at);

/// Holds that race, and records its winner.
size_t find_winner(const std::string& key, size_t candidates, const RunCandidate& enqueue,
                   double multiply_adds, Device gpu, const Addresses& at);

/// One way to run a product. `prepare` must not hold tensors.
struct Rival {
  std::string_view implementation;
  std::function<std::shared_ptr<Launch>()> prepare;
};

/// The known winner, or else the first, which `tune` races against the others. Only then are those prepared.
/// `key` holds all that they depend on, but for the problem and the target.
std::unique_ptr<Launch> fastest_of(std::vector<Rival> rivals, const std::string& key, const Problem& problem,
                                   const Target& target);

}  // namespace snug::gemm
