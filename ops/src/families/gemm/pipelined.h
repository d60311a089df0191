#pragma once

#include <optional>

#include "fusion/heavy_op.h"
#include "gemm/boxes.h"
#include "gemm/groups.h"

// Our own kernel for products of 16-bit floats on sm_90, with a merged loop as its epilogue. See
// kernels/pipelined.cuh.

namespace snug::gemm {

/// Whether an operand of an epilogue moves along any axis but the last.
bool varies_along_rows(const loop::Access& access);

/// The rate of a large product, and the gap between two kernels.
inline constexpr double modelled_flops_per_second = 750e12, modelled_launch_seconds = 2e-6;
/// The time of an epilogue as a kernel of its own.
double seconds_alone(const loop::Loop& loop);

/// A GemmOp and its epilogue, as that kernel sees them. The columns are the result's last axis.
struct Pipelined {
  static constexpr int64_t box_side = 64, tile_rows = 128, tile_columns = 256;

  /// Empty if the kernel cannot take them.
  static std::optional<Pipelined> of(const loop::Fused& fused);

  /// Of one matrix, and of one slice. A batch that shares the right operand is part of the rows.
  int64_t rows, columns, terms, batches;
  int64_t slices;
  struct Operand {
    BoxSource source;
    bool is_along_k;
  } left, right;

  /// The input of the core that is a vector along the columns, if there is one.
  std::optional<size_t> bias;
  /// The epilogue's sums over all rows, as instructions. The kernel leaves partial sums in the workspace.
  std::vector<int> sums;
  /// For a grouped product, whose launch takes the sizes as its last input.
  Groups groups;

  int64_t partial_rows() const { return batches * ceil_div(rows, box_side); }
  /// The share of the tensor cores' rate that it should reach on the modelled card.
  double efficiency(const loop::Fused& fused) const;
  std::unique_ptr<Launch> prepare(const loop::Fused& fused, const Target& target) const;
};

}  // namespace snug::gemm
