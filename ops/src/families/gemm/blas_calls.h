#pragma once

#include <optional>
#include <vector>

#include "gemm/problem.h"

// Cuts a problem into calls that cuBLASLt can take. It needs no CUDA, so that a plan made without a GPU knows
// what the library will be asked to do.

namespace snug::gemm {

/// The most products of bytes whose sum cannot overflow an i32, where the library may saturate and not wrap.
inline constexpr int64_t most_byte_terms = (1 << 17) - 16;

/// A matrix as BLAS describes it: column-major, and perhaps to be transposed when it is read.
struct BlasMatrix {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  bool transposed;
};

/// Empty if the operand has no unit stride, or if its columns overlap.
std::optional<BlasMatrix> as_blas_matrix(const Problem& problem, Role role);

/// Calls that differ only in their addresses.
struct BlasCalls {
  /// One call, with alignments that hold for all the calls. It has one batch axis at most, unless it is the
  /// only call: then it may find its matrices in lists of addresses.
  Problem call;
  /// The offsets, in elements, of the first call's operands, and the axes along which the others follow.
  ByRole<int64_t> start{};
  std::vector<Axis> repeats;

  int64_t count() const;
  /// Of those lists, which start the workspace.
  int64_t list_bytes() const;
  /// The addresses of one call's operands.
  ByRole<void*> addresses(const Addresses& at, int64_t index) const;
};

/// Whether the library has kernels for those dtypes.
bool has_blas_dtypes(const Problem& problem);
/// Whether it can read that operand where it is.
bool has_blas_strides(const Problem& problem, Role role);
/// Whether all the operand's lines start at multiples of 16 bytes. Its kernels for tensor cores are several
/// times slower otherwise.
bool is_aligned(const Problem& problem, Role role);

/// Empty if the library cannot take the problem, or if it would need many calls with too little work in each.
/// Lists of addresses may take `workspace` bytes.
std::vector<BlasCalls> to_blas_calls(const Problem& problem, int64_t workspace = INT64_MAX);

/// Runs `calls` on cuBLASLt. Null if the target is no GPU, or the library has no algorithm for one of them.
std::unique_ptr<Launch> prepare_cublaslt(const std::vector<BlasCalls>& calls, const Target& target);

}  // namespace snug::gemm
