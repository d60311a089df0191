#pragma once

#include <snug/op.h>

#include <array>
#include <string>
#include <vector>

#include "core/storage.h"
#include "loop/row.h"

// A loop is the primitive behind every generated kernel: a small program that runs at each point of a shape,
// and may reduce over some of its axes. Pointwise ops, reductions, copies and gathers are loops, and so is
// their fusion.

namespace snug::loop {

/// `deviance` is the sum of the squared distances from the mean.
enum class Reduction : uint8_t { sum, prod, max, min, argmax, argmin, deviance };
std::string_view reduction_name(Reduction reduction);

/// What a coordinate beyond the ends of an axis stands for.
enum class Boundary : uint8_t { edge, reflect, wrap };

/// Takes the coordinate `c` to the position `(c + shift) / divisor` on an axis of `size` elements. A
/// coordinate is an operand, a view of an iota tensor, so it is affine in the loop's axes and follows them
/// through fusion and tiling as any operand does.
struct IndexMap {
  int64_t size = 0;
  int64_t shift = 0;
  /// If it is not 1, `c + shift` is not negative.
  int64_t divisor = 1;
  /// A position is at most `size` before the start. Under `reflect` it is less than `size` from either end.
  Boundary boundary = Boundary::edge;

  friend bool operator==(const IndexMap&, const IndexMap&) = default;
};

/// Computes one value from earlier ones, and rounds it to `dtype`.
struct Instruction {
  enum class Code : uint8_t {
    load,    ///< From `input`.
    gather,  ///< From `input`, at the i64 indices `args` of its extra axes. All but the last are an `index`.
    index,   ///< The position to which `map` takes the coordinate `args[0]`, with its boundary rule applied.
    inside,  ///< `args[1]` if that position is on the axis without the rule, and otherwise `args[2]`.
    cast,
    apply,   ///< `op` on the `args`.
    reduce,  ///< `args[0]` over the reduced axes. For argmax and argmin, `args[1]` is the position.
  };

  Code code;
  DType dtype;
  std::vector<int> args;
  int input = -1;
  const pointwise::Row* op = nullptr;
  Reduction reduction = Reduction::sum;
  /// Whether a gather's negative index counts from the end, instead of being out of range.
  bool wraps = true;
  IndexMap map;

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

struct Program {
  std::vector<Instruction> code;
  /// For each output, the instruction whose value it gets.
  std::vector<int> results;

  /// Appends the instruction unless an equal one is there, and returns its number.
  int add(Instruction instruction);
  /// Calls `add` for each instruction in order, with its arguments renumbered by what `add` returned for
  /// them. Returns the numbers of the results. This is how one program is copied into another.
  std::vector<int> replay(const std::function<int(Instruction)>& add) const;
  /// Whether the instruction is a gather whose last index is data, and so may be out of range.
  bool is_checked(const Instruction& instruction) const;
  /// The sum of its ops' costs.
  int cost() const;
  /// For each instruction, the most reductions on a path to it, itself included: the passes over a row that
  /// it takes.
  std::vector<int> stages() const;
  /// The instructions on which `roots` depend, those included. With `through_reductions` false, a reduction
  /// is taken as given.
  std::vector<bool> needed_for(const std::vector<int>& roots, bool through_reductions = true) const;
};

/// Where an operand's element is for each point of the loop.
struct Access {
  std::shared_ptr<Storage> storage;
  DType dtype;
  Strides strides;
  int64_t offset = 0;
  /// The extra axes of an input that is gathered from.
  struct Indexed {
    Shape sizes;
    Strides strides;
    /// Whether all its indices come from index maps.
    bool is_mapped = false;
    friend bool operator==(const Indexed&, const Indexed&) = default;
  };
  std::optional<Indexed> indexed;

  /// `t` has the loop's shape.
  static Access of(const Tensor& t);
  /// The axes of `t` from `rank` on, if there are any, are the indexed ones.
  static Access of_table(const Tensor& t, size_t rank, bool is_mapped = false);
  /// The inverse, for a loop of `shape`. If `indexed`, those are further axes and no other is broadcast.
  Tensor tensor(const Shape& shape) const;
  bool is_mapped() const { return indexed && indexed->is_mapped; }
  /// The axis of its narrowest stride other than 0, if it has one.
  std::optional<size_t> fastest_axis() const;
  /// The bytes that it moves in a loop of `shape`, counting a repeated element once.
  int64_t traffic(const Shape& shape) const;

  friend bool operator==(const Access&, const Access&) = default;
};

/// Computes a whole loop on the host in a way of its own, from operands of the loop's shape.
using PlainReference = void (*)(const Operands& host);

struct Loop {
  /// The ops that it came from.
  std::vector<std::string> names;
  Shape shape;
  /// For each axis; never one of size 1. The other axes are its rows. An output has stride 0 on all reduced
  /// axes, or on none.
  std::vector<bool> reduced;
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  Program program;
  /// If set, the reference uses it instead of `program`, so that the two share no formula.
  PlainReference plain_reference = nullptr;

  /// `to = from`, or `to += from`, for tensors of one shape. It has no name.
  static Loop assignment(const Tensor& to, const Tensor& from, bool adds = false);
  /// Empty unless the node's op is a loop.
  static std::optional<Loop> of(const Node& node);
  Node to_node(SourceLine line) const;

  std::string name() const;
  bool reduces() const;
  /// Whether the operand moves along a reduced axis.
  bool varies_in_row(const Access& access) const;
  /// The number of points along the reduced axes, and along the others.
  int64_t row_length() const;
  int64_t row_count() const { return element_count(shape) / row_length(); }
  /// Whether it only copies its one input to its one output, with or without a cast.
  bool is_copy() const;
  /// Whether it reads through index maps, or its points share inputs with their neighbours: through three or
  /// more overlapping views, or through windows that it reduces.
  bool is_stencil() const;

  /// Adds the input unless an equal one is there, and returns its number.
  int add_input(const Access& access);
  /// Drops the instructions and inputs that no output needs, and the reduced axes if nothing needs those.
  void prune();

  /// Makes two axes of one: the second has size `inner`.
  void split_axis(size_t axis, int64_t inner);
  /// Keeps these axes, in this order. The others are fixed at position 0.
  void select_axes(const std::vector<size_t>& axes);
  /// Drops axes of size 1, sorts the rest by the strides of `lead` with the reduced ones last, and merges the
  /// neighbours that every operand allows.
  void coalesce(const Access& lead);
  /// The operand with the most traffic; among equals, an output.
  const Access& busiest() const;
};

/// Whether `Loop::of` gives one, without the work of making it.
bool is_loop(const Node& node);

}  // namespace snug::loop
