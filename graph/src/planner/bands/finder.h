#pragma once

#include "planner/bands/wavefront.h"

// Chooses what to run in bands of rows.

namespace snug::detail {

/// Takes apart the loops that could not run in bands as they are: those with several outputs, and those that
/// reduce across the bands and then go on, as a norm does.
void prepare_for_bands(Draft& draft, int64_t target);

struct Found {
  Banding banding;
  /// The bytes of the largest temporary, and of the smallest that may be banded.
  int64_t largest = 0;
  int64_t least = 0;
};

Found find_bands(const Draft& draft, int64_t target);

}  // namespace snug::detail
