#pragma once

#include <snug/plan.h>

#include <functional>
#include <span>
#include <string_view>

// What fits where, with no GPU:
//
//   const PoolOptions options{.budget = find_card("A100-80GB").budget()};
//   const int64_t batch = largest_fitting([&](int64_t n) { return plan(options, step, Spec{{n, 784}}).fits();
//   });

namespace snug {

/// A model of GPU.
struct Card {
  std::string_view name;
  /// What CUDA can allocate on it, which is less than its nominal size.
  int64_t memory;

  /// What is left for a pool once the driver and the libraries have their context, code and graphs.
  int64_t budget() const { return memory - 1_GiB; }
};

std::span<const Card> known_cards();
/// Case, spaces and hyphens do not matter. Throws Error, with the known names, for any other.
const Card& find_card(std::string_view name);

/// The sizes to try: the multiples of `multiple`, up to `most`.
struct SizeRange {
  int64_t most = INT32_MAX;
  int64_t multiple = 1;
  /// Where the search starts. A good guess saves plans.
  int64_t guess = 1;
};

/// A size that `fits`, such that the next does not or is out of range; or 0 if the smallest does not fit.
/// That is the largest if need grows with size. It asks about twice the logarithm of the answer times, and
/// never about more than twice the answer or the guess.
int64_t largest_fitting(const std::function<bool(int64_t size)>& fits, const SizeRange& range = {});

}  // namespace snug
