#pragma once

#include <array>
#include <string>
#include <vector>

#include "loop/loop.h"

namespace snug::codegen {

enum class Direction : uint8_t { rows, columns };

/// How the lanes of a thread's vector meet an operand.
enum class LaneAccess : uint8_t {
  broadcast,  ///< All at one element.
  vector,     ///< At consecutive elements, aligned for one wide access.
  scattered,  ///< Each needs an address of its own.
};

/// Whether a kernel is written for the sizes and strides at hand, or takes them as parameters.
enum class Sizes : uint8_t { fixed, generic };

/// Whether even a plain kernel for the loop takes little longer than the host needs to launch it.
bool is_brief(const loop::Loop& loop);

/// A loop seen as a matrix: some of its axes are flattened into the row index, and the others into the column
/// index.
class Plane {
 public:
  /// `is_row` has an entry for each axis. The plane refers to `loop`.
  Plane(const loop::Loop& loop, const std::vector<bool>& is_row, Sizes sizes = Sizes::fixed);

  const loop::Loop& loop() const { return *loop_; }
  int64_t size(Direction direction) const { return element_count(shape(direction)); }
  Shape shape(Direction direction) const { return select(loop_->shape, direction); }
  /// The entries for the axes of `direction`.
  std::vector<int64_t> select(const std::vector<int64_t>& by_axis, Direction direction) const;

  bool is_generic() const { return sizes_ == Sizes::generic; }
  /// Whether the kernel is generic and `is_brief`, so that serving the most sizes matters more than its
  /// speed.
  bool serves_all() const { return is_generic() && is_brief(*loop_); }

  /// For a plane with one axis of columns: the same, but with each row's vectors starting at the first
  /// element where those of `lead` are aligned. The elements before and after them are the caller's to do
  /// singly.
  Plane aligned_to(const loop::Access& lead) const;
  /// That operand, or null.
  const loop::Access* lead() const { return lead_; }

  /// How many consecutive elements the operand has at a time along `direction`.
  int64_t run_length(const loop::Access& access, Direction direction) const;
  LaneAccess lane_access(const loop::Access& access, Direction direction, int lanes) const;

  /// The lanes that give the narrowest of `operands` 16-byte accesses, or fewer if most of their traffic
  /// could not then move in vectors. A generic kernel has those or one. Unless `any_size`, it divides the
  /// size of `direction`.
  int best_lanes(const std::vector<const loop::Access*>& operands, Direction direction,
                 bool any_size = false) const;

  /// "u32" or "u64": a type that holds any row or column index, with room for one block more.
  std::string_view index_type() const;
  /// Whether a partial sum of the operand's offset could leave the range of 32 bits.
  bool has_wide_offsets(const loop::Access& access) const;

 private:
  struct Run {
    int64_t size = 1;
    int64_t stride = 0;
    /// Every other stride of the operand is a multiple of this power of two, or it is 0 if there are none.
    int64_t others = 0;
  };

  Run innermost_run(const loop::Access& access, Direction direction) const;

  const loop::Loop* loop_;
  std::vector<bool> is_row_;
  Sizes sizes_;
  const loop::Access* lead_ = nullptr;
};

/// All the inputs and outputs.
std::vector<const loop::Access*> operands_of(const loop::Loop& loop);

}  // namespace snug::codegen
