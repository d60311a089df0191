#pragma once

#include <optional>

#include "gemm/problem.h"
#include "loop/loop.h"

namespace snug::gemm {

/// The product of a matrix with a few vectors, and the loops around it, as one op:
///
///   vectors = before(its inputs);  sums = vectors * transpose(matrix);  output = after(sums, its other
///   inputs)
///
/// `vectors` and `sums` stand for no memory. Either loop has two axes, of which the first counts the vectors.
struct Matvec {
  /// The most vectors for which reading the matrix is all the work. Only an i8 matrix may have more.
  static constexpr int64_t largest_group = 8;

  /// (parts, outputs, terms). Each output may use one sum from each part, as a gated activation does.
  Tensor matrix;
  /// Its one output is the vectors. It may reduce along them.
  loop::Loop before;
  /// Elementwise, with one output.
  loop::Loop after;
  /// (vectors, parts * outputs), in f32.
  Tensor sums;
  /// Whether the matrix may be read while the kernels before this one still run.
  bool is_constant = false;

  /// If the problem is of this kind. `operands` are those that it was made from.
  static std::optional<Matvec> from(const Problem& problem, const Operands& operands, bool accumulates);
  /// Empty unless the node's op is one.
  static std::optional<Matvec> of(const Node& node);
  Node to_node(SourceLine line) const;

  int64_t count() const { return before.shape[0]; }
  int64_t parts() const { return matrix.shape(0); }
  int64_t outputs() const { return matrix.shape(1); }
  int64_t terms() const { return matrix.shape(2); }
  /// The vectors that its blocks have room for: a power of two, so that few kernels serve every count.
  int64_t group() const;
  DType dtype() const { return before.outputs[0].dtype; }
  Tensor vectors() const { return before.outputs[0].tensor(before.shape); }
  Tensor output() const { return after.outputs[0].tensor(after.shape); }
  /// The part whose sums an input of `after` reads, if it is such an input.
  std::optional<int64_t> part_of(const loop::Access& input) const;
  /// Whether a group of vectors fits in shared memory. If not, `before` only names aligned rows.
  bool is_staged() const;

  /// With the elementwise `consumer` of its output in `after`, if that uses each element once. It may read
  /// the output as two halves.
  std::optional<Matvec> with_consumer(const loop::Loop& consumer) const;
  /// With the `producer` of its vectors as `before`, if that is cheap enough for every block to repeat.
  std::optional<Matvec> with_producer(const loop::Loop& producer) const;
};

/// The launch takes the matrix, the inputs of `before`, and those of `after` that are not sums.
std::unique_ptr<Launch> prepare_matvec(const Matvec& matvec, const Target& target);

}  // namespace snug::gemm
