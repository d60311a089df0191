#pragma once

#include <algorithm>

#include "codegen/subkernel.h"
#include "gemm/matvec.h"

namespace snug::gemm {

/// What the kernels of a Matvec have in common: their parameters, the function `epilogue`, and the
/// definitions of T, Weight, k_size, parts, row_stride and part_stride.
class MatvecSource {
 public:
  explicit MatvecSource(const Matvec& matvec);

  /// Expressions for new parameters.
  std::string number(int64_t value) { return slot({codegen::Slot::Kind::number, value}); }
  std::string input(int64_t index) { return slot({codegen::Slot::Kind::input, index}); }

  /// An expression for the address of the scales of q4, or null.
  std::string scales();
  /// The definitions of scale_row_stride and scale_part_stride.
  std::string scale_strides() const;

  /// The body of a subkernel of one of the loops, for a function that has `parameters`.
  std::string adopt(const codegen::Subkernel& subkernel, const loop::Fused::Spliced& from);
  /// Statements that bring the loops' small operands into L2, by warm.cuh.
  std::string hints();

  /// `head` includes a kernel file, and `rest` defines the kernel `matvec`.
  codegen::SlotKernel load(const std::string& head, const std::string& rest, const jit::Grid& grid,
                           const Target& target) const;
  /// The same, for a kernel that takes only the parameters.
  std::unique_ptr<Launch> prepare(const std::string& head, const std::string& rest, const jit::Grid& grid,
                                  const Target& target) const;

 private:
  std::string slot(codegen::Slot slot);

  const Matvec& matvec_;
  std::vector<codegen::Slot> slots_;
  std::string epilogue_;
};

/// Where a block finds its vectors.
struct Vectors {
  /// An expression, for the group numbered `block`.
  std::string address;
  int64_t stride = 0;
  /// The statements that put them there.
  std::string staging;
  int64_t shared_bytes = 0;
};

/// In shared memory if they are staged, with `padding` bytes after the last whole line of each.
Vectors place_vectors(const Matvec& matvec, MatvecSource& source, int threads, int64_t padding);

/// What a block of these kernels may use. Two fit on a multiprocessor of sm_90, where the second may be the
/// next kernel's, waiting for its turn.
inline int64_t streaming_shared_bytes(const GpuInfo& gpu) {
  return std::min<int64_t>(gpu.shared_memory_per_block, 108_KiB);
}

/// For an i8 matrix and more vectors than a group, with aligned rows, on tensor cores.
std::unique_ptr<Launch> prepare_byte_tiles(const Matvec& matvec, const Target& target);
/// For q4, and for 16-bit vectors that are not staged.
std::unique_ptr<Launch> prepare_strips(const Matvec& matvec, const Target& target);
/// For i8 or q4 and many vectors, with aligned rows, on tensor cores.
std::unique_ptr<Launch> prepare_wide_tiles(const Matvec& matvec, const Target& target);

}  // namespace snug::gemm
