#include "conv/epilogue.h"

#include <algorithm>
#include <utility>

#include "jit/module.h"
#include "vision/memory_order.h"

namespace snug::conv {
namespace {

using loop::Access;
using Code = loop::Instruction::Code;

/// Reads a program from its result back to the convolution's.
class Matcher {
 public:
  explicit Matcher(const loop::Fused& fused)
      : writer_(fused.writer()), dtype_(fused.core.outputs[0].dtype()) {}

  std::optional<LibraryEpilogue> match() {
    const loop::Instruction* last = &uncast(writer_.loop.program.results[0]);
    epilogue_.relu = applies(*last, "relu");
    if (epilogue_.relu) last = &uncast(last->args[0]);
    if (writer_.loop.outputs[0].dtype != dtype_ || !add_terms(*last) || !has_result_) return {};
    return epilogue_;
  }

 private:
  static bool applies(const loop::Instruction& instruction, std::string_view op) {
    return instruction.code == Code::apply && instruction.op->name == op;
  }

  /// Ops on 16-bit floats widen their operands and round their results. cuDNN stays wide until the end.
  const loop::Instruction& uncast(int id) const {
    const loop::Instruction& i = writer_.loop.program.code[id];
    const bool is_harmless = i.code == Code::cast && (i.dtype == dtype_ || i.dtype == compute_dtype(dtype_));
    return is_harmless ? uncast(i.args[0]) : i;
  }

  bool add_terms(const loop::Instruction& sum) {
    if (applies(sum, "add")) return add_terms(uncast(sum.args[0])) && add_terms(uncast(sum.args[1]));
    if (sum.code != Code::load) return false;
    const std::optional<size_t>& place = writer_.places[sum.input];
    if (!place) return !std::exchange(has_result_, true);

    const loop::Loop& loop = writer_.loop;
    const Tensor term = loop.inputs[sum.input].tensor(loop.shape),
                 output = loop.outputs[0].tensor(loop.shape);
    if (!term.storage()->is_addressed() || term.dtype() != dtype_ || term.alignment() < 16) return false;
    const auto has_strides = [&](const Strides& strides) {
      return Layout{loop.shape, term.strides()} == Layout{loop.shape, strides};
    };
    if (has_strides({0, 1, 0, 0})) return !std::exchange(epilogue_.bias, place);
    return has_strides(output.strides()) && !std::exchange(epilogue_.residual, place);
  }

  loop::Fused::Spliced writer_;
  DType dtype_;
  LibraryEpilogue epilogue_;
  bool has_result_ = false;
};

}  // namespace

bool suits_epilogue(const Problem& problem, const loop::Fused& fused) {
  // It is unrolled for every result that a thread holds.
  constexpr int most_cost = 40;
  const loop::Loop& loop = fused.epilogue.value().loop;
  const bool channels_last = vision::has_channels_last(problem.images());
  const auto suits = [&](const Access& input) {
    const Tensor t = input.tensor(loop.shape);
    if (!input.storage->is_addressed()) return input.storage->kind() == Storage::Kind::immediate;
    if (fused.slice_of(input) || is_packed(t, channels_last)) return true;
    return detail::unbroadcast(t).size() <= t.size() / 8 && t.layout().span() <= t.size();
  };
  return problem.pass != Pass::w && fused.slices == 1 && loop.program.cost() <= most_cost &&
         is_packed(problem.result(), channels_last) && std::ranges::all_of(loop.inputs, suits);
}

std::optional<LibraryEpilogue> LibraryEpilogue::of(const loop::Fused& fused) {
  return Matcher(fused).match();
}

std::unique_ptr<Launch> prepare_in_place(const loop::Fused& fused, const Target& target) {
  loop::Fused::Spliced writer = fused.writer();
  for (size_t i = 0; i < writer.places.size(); ++i) {
    if (!writer.places[i]) writer.loop.inputs[i] = writer.loop.outputs[0];
  }
  const Node node = writer.loop.to_node({});
  const std::shared_ptr<const Launch> launch = node.op->prepare(node, target);
  return jit::make_launch([launch, places = writer.places](const Addresses& at) {
    Addresses own{{}, at.outputs, at.workspace, at.stream};
    for (const std::optional<size_t>& place : places)
      own.inputs.push_back(place ? at.inputs[*place] : at.outputs[0]);
    launch->enqueue(own);
  });
}

}  // namespace snug::conv
