#pragma once

#include <snug/op.h>

#include <functional>
#include <optional>
#include <string>

#include "codegen/plane.h"

// A stable sort of each line along the last axis, as a part of an op's launch.

namespace snug::indexing {

struct SortProblem {
  /// Only the dtypes, layouts and alignments of these are used. An output that is not wanted is undefined.
  /// If the outputs are shorter than `in`, they get the first of each line.
  Tensor in, values, positions;
  bool descending = false;

  /// For a line of indices, whose shape `in` has flattened. It sorts them counted from the front, as unsigned
  /// numbers of the size of `in`'s. A bad one is reported for `op`, and counts as `bound`.
  struct Indices {
    Tensor tensor;
    int64_t bound;
    int32_t op;
  };
  std::optional<Indices> indices;
  /// Whether a contiguous array of i64 says what to write for each position of `in`.
  bool has_origins = false;
  codegen::Sizes sizes = codegen::Sizes::fixed;
};

/// Mirrors SortOperands.
struct SortAddresses {
  void *in, *values, *positions, *fault;
  void* origins = nullptr;
};

using SortLaunch = std::function<void(const SortAddresses&, void* workspace, NativeStream)>;

int64_t sort_workspace(const SortProblem& problem);
KernelEstimate sort_estimate(const SortProblem& problem);
SortLaunch prepare_sort(const SortProblem& problem, const Target& target);

}  // namespace snug::indexing
