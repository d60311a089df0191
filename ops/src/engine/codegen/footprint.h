#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "loop/loop.h"

namespace snug::codegen {

/// An integer of a kernel: a constant plus multiples of named variables.
struct Affine {
  std::map<std::string, int64_t> terms;
  int64_t constant = 0;
  /// Its range, in the threads that use it.
  int64_t low = constant;
  int64_t high = constant;

  bool is_on_axis_of(int64_t size) const { return low >= 0 && high < size; }
  void add(const Affine& other, int64_t factor = 1);
  /// The greatest common divisor of `number` and the multiples.
  int64_t common_factor(int64_t number) const;
  /// Rounded down. `divisor` divides the multiples.
  Affine divided(int64_t divisor) const;
  std::string text() const;
};

/// The memory that one thread touches, if it computes a tile of a loop's points. Addresses are symbolic, so
/// an element that several points read is found once, and a boundary rule that cannot apply to a point is
/// dropped. The thread's tile is number `i<axis>` along each axis.
class Footprint {
 public:
  /// An aligned run of elements, which one instruction can move.
  struct Word {
    /// An output, or the first of the inputs in one storage.
    int operand;
    /// From that operand's `base`.
    Affine address;
    int64_t width;
    /// For each lane in use, the points that use it.
    std::map<int64_t, std::set<size_t>> users;
  };
  struct Lane {
    size_t word;
    int64_t lane;
  };

  /// `tile` spans the reduced axes, which come last. The first tile of the last other axis starts `lead`
  /// points early.
  Footprint(const loop::Loop& loop, Shape tile, int64_t lead);

  /// The offset of the aligned word in which the operand starts.
  static int64_t base(const loop::Access& access);
  /// The most elements in a word of the operand's storage.
  static int64_t widest_word(const loop::Access& access);

  const Shape& tile() const { return tile_; }
  /// How many tiles there are along each axis.
  const Shape& counts() const { return counts_; }
  /// For each point of the tile in row-major order, when it is in the loop. Empty if it always is.
  const std::vector<std::string>& conditions() const { return conditions_; }

  const std::vector<Word>& reads() const { return reads_.words; }
  const std::vector<Word>& writes() const { return writes_.words; }
  /// For an instruction that reads memory.
  Lane read(int id, size_t point) const { return lanes_.at({id, point}); }
  /// The value of an `index`, or of a read of an iota tensor.
  Affine coordinate(int id, size_t point);
  /// Where the instruction's map takes its coordinate, before the boundary rule.
  Affine position(const loop::Instruction& instruction, size_t point);
  /// An expression for one of those.
  std::string text(Affine value);

  /// The expressions of the variables `j<n>`, and the values of the parameters `p<n>`, that those refer to.
  const std::vector<std::string>& variables() const { return variables_; }
  const std::vector<int64_t>& parameters() const { return parameters_; }

 private:
  struct Words {
    std::vector<Word> words;
    std::map<std::pair<int, std::string>, size_t> numbers;
  };

  void add_point(int64_t number, int64_t lead);
  Affine offset(const loop::Access& access, const std::vector<int>& indices, size_t point);
  Affine variable(const std::string& expression, int64_t low, int64_t high);
  static Lane use(Words& words, const loop::Access& access, int operand, Affine offset, size_t point);

  const loop::Loop* loop_;
  Shape tile_;
  Shape counts_;
  std::vector<std::vector<Affine>> points_;
  std::vector<std::string> conditions_;
  Words reads_;
  Words writes_;
  std::map<std::pair<int, size_t>, Lane> lanes_;
  std::vector<std::string> variables_;
  std::vector<int64_t> parameters_;
};

}  // namespace snug::codegen
