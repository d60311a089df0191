// Translates an epilogue into what cuBLASLt has: a bias, a residual and an activation.

#include "gemm/blas_calls.h"
#include "gemm/gemm_op.h"

namespace snug::gemm {
namespace {

using Code = loop::Instruction::Code;

constexpr size_t max_inputs = 4;

struct Gemm {
  Operands operands;
  Settings settings;
};

/// Reads a loop's program as the tail of a GEMM. The loop is over the axes of the GEMM's result.
class EpilogueMatcher {
 public:
  EpilogueMatcher(const Gemm& gemm, const loop::Loop& loop) : gemm_(gemm), loop_(loop) {}

  /// The GEMM that gives the value of instruction `id`, with its old output.
  std::optional<Gemm> match(int id) const {
    const loop::Instruction& instruction = loop_.program.code[id];
    if (instruction.code == Code::load) {
      return loop_.inputs[instruction.input].storage == product().storage() ? std::optional(gemm_)
                                                                            : std::nullopt;
    }
    if (is_harmless_cast(id)) return match(instruction.args[0]);
    if (instruction.code != Code::apply) return {};

    const std::string_view name = instruction.op->name;
    const std::vector<int>& args = instruction.args;
    if (name == "relu") return match_activation(args[0], Activation::relu);
    if (name == "gelu_tanh") return match_activation(args[0], Activation::gelu_tanh);
    if (name != "add") return {};
    const std::optional<Gemm> sum = match_sum(args[0], args[1]);
    return sum ? sum : match_sum(args[1], args[0]);
  }

 private:
  const Tensor& product() const { return gemm_.operands.outputs[0]; }

  /// Ops on 16-bit floats widen their operands and round their results. The epilogue stays wide until its
  /// end.
  bool is_harmless_cast(int id) const {
    const loop::Instruction& instruction = loop_.program.code[id];
    return instruction.code == Code::cast &&
           (instruction.dtype == product().dtype() || instruction.dtype == compute_dtype(product().dtype()));
  }

  /// An activation comes last.
  std::optional<Gemm> match_linear(int id) const {
    const std::optional<Gemm> gemm = match(id);
    return gemm && gemm->settings.activation == Activation::none ? gemm : std::nullopt;
  }

  std::optional<Gemm> match_activation(int id, Activation activation) const {
    std::optional<Gemm> gemm = match_linear(id);
    if (gemm) gemm->settings.activation = activation;
    return gemm;
  }

  std::optional<Gemm> match_sum(int id, int addend_id) const {
    if (is_harmless_cast(addend_id)) addend_id = loop_.program.code[addend_id].args[0];
    const loop::Instruction& instruction = loop_.program.code[addend_id];
    if (instruction.code != Code::load) return {};
    const loop::Access& addend = loop_.inputs[instruction.input];
    if (!addend.storage->is_addressed() || addend.storage == product().storage()) return {};
    std::optional<Gemm> gemm = match_linear(id);
    if (!gemm || gemm->operands.inputs.size() == max_inputs) return {};
    gemm->operands.inputs.push_back(addend.tensor(loop_.shape));
    return gemm;
  }

  const Gemm& gemm_;
  const loop::Loop& loop_;
};

/// The tiled kernel takes any epilogue. The library must still take the problem, with its batch as folded and
/// its result as aligned, since a misaligned one confines it to kernels that are several times slower.
bool is_as_fast(const Problem& before, const Problem& after) {
  if (after.batch_size() > before.batch_size() || after.batch.size() > before.batch.size()) return false;
  if (to_blas_calls(before).empty()) return true;
  return !to_blas_calls(after).empty() &&
         (!is_aligned(before, result) || (is_aligned(after, result) && is_aligned(after, residual)));
}

}  // namespace

std::optional<Node> GemmOp::lower(loop::Fused fused) const {
  if (fused.prologue || fused.slices != 1 || !is_inexact(fused.core.outputs[0].dtype())) return {};
  const loop::Loop& loop = fused.epilogue.value().loop;
  std::optional<Gemm> gemm = EpilogueMatcher({fused.core, settings_}, loop).match(loop.program.results[0]);
  if (!gemm) return {};
  gemm->operands.outputs = fused.operands().outputs;
  if (!is_as_fast({fused.core, settings_}, {gemm->operands, gemm->settings})) return {};
  return Node{std::move(gemm->operands), std::make_shared<GemmOp>(gemm->settings, fused.name()),
              fused.core.line};
}

}  // namespace snug::gemm
