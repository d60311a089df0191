// Takes apart a loop that reduces across the bands, such as a norm.

#include <snug/views.h>

#include <utility>

#include "ir/instructions.h"
#include "planner/bands/sweep.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Instruction;
using loop::Loop;
using loop::Reduction;
using Code = Instruction::Code;

// A variance is merged from those of blocks. There are at most so many, which are not too short to pay.
constexpr int64_t most_blocks = 4096, fewest_blocks = 8, shortest_block = 16;

int reduce(Loop& loop, Reduction reduction, int terms) {
  return loop.program.add({.code = Code::reduce,
                           .dtype = loop.program.code[terms].dtype,
                           .args = {terms},
                           .reduction = reduction});
}

class Passes {
 public:
  Passes(const Node& node, int64_t axis, Appearances& appearances)
      : node_(node), axis_(axis), appearances_(appearances) {}

  std::vector<Node> run() && {
    Loop loop = Loop::of(node_).value();
    loop.plain_reference = nullptr;
    for (size_t id = 0; id < loop.program.code.size(); ++id) {
      const Instruction instruction = loop.program.code[id];
      if (instruction.code != Code::reduce) continue;
      const Tensor total = instruction.reduction == Reduction::deviance ? deviance(loop, instruction.args[0])
                                                                        : store(loop, static_cast<int>(id));
      loop.program.code[id] = load_of(loop, total.with_layout(Layout::contiguous(shape_of_rows(loop))));
    }
    loop.prune();
    nodes_.push_back(loop.to_node(node_.line));
    return std::move(nodes_);
  }

 private:
  static Shape shape_of_rows(const Loop& loop) {
    Shape rows = loop.shape;
    for (size_t axis = 0; axis < rows.size(); ++axis) rows[axis] = loop.reduced[axis] ? 1 : rows[axis];
    return rows;
  }

  /// Appends a pass for one value of each row.
  Tensor store(Loop pass, int id) {
    const Spec spec{shape_of_rows(pass), pass.program.code[id].dtype};
    const int64_t bytes = checked_mul(element_count(spec.shape), itemsize(spec.dtype));
    Tensor total(appearances_.derive(node_.outputs[0].storage(), bytes, spec), spec.dtype,
                 Layout::contiguous(spec.shape));
    pass.outputs = {Access::of(broadcast_to(total, pass.shape))};
    pass.program.results = {id};
    pass.prune();
    nodes_.push_back(pass.to_node(node_.line));
    return total;
  }

  int number(Loop& loop, int64_t value, DType dtype) const {
    return loop.program.add(load_of(loop, Storage::immediate(value, dtype, node_.outputs[0].device())));
  }

  Tensor mean(Loop loop, int terms) {
    const int sum = reduce(loop, Reduction::sum, terms);
    const int id =
        add_binary(loop, "divide", sum, number(loop, loop.row_length(), loop.program.code[terms].dtype));
    return store(std::move(loop), id);
  }

  Tensor deviance(Loop loop, int terms) {
    const int64_t size = loop.shape[axis_];
    int64_t blocks = std::min({size, most_blocks, loop.row_length() / shortest_block});
    while (blocks >= fewest_blocks && size % blocks != 0) --blocks;
    if (blocks < fewest_blocks) {
      const int distance =
          add_binary(loop, "subtract", terms, loop.program.add(load_of(loop, mean(loop, terms))));
      const int id = reduce(loop, Reduction::sum, add_binary(loop, "multiply", distance, distance));
      return store(std::move(loop), id);
    }
    if (blocks < size) loop.split_axis(axis_, size / blocks);
    loop.reduced[axis_] = false;
    const int64_t length = loop.row_length();
    const Tensor means = mean(loop, terms);
    const int of_block = reduce(loop, Reduction::deviance, terms);
    const Tensor within = store(std::move(loop), of_block);

    // Chan's formula: the squares within the blocks, and those between their means.
    Loop merge{.names = {"var"}, .shape = means.shape(), .reduced = std::vector<bool>(means.ndim())};
    merge.reduced[axis_] = true;
    const int between = reduce(merge, Reduction::deviance, merge.program.add(load_of(merge, means)));
    const int scaled = add_binary(merge, "multiply", between, number(merge, length, means.dtype()));
    const int id = add_binary(merge, "add", scaled,
                              reduce(merge, Reduction::sum, merge.program.add(load_of(merge, within))));
    return store(std::move(merge), id);
  }

  const Node& node_;
  int64_t axis_;
  Appearances& appearances_;
  std::vector<Node> nodes_;
};

}  // namespace

std::vector<Node> in_passes(const Node& node, int64_t axis, Appearances& appearances) {
  return Passes(node, axis, appearances).run();
}

}  // namespace snug::detail
