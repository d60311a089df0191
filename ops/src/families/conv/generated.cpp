#include "conv/generated.h"

#include <algorithm>

#include "codegen/expression.h"
#include "codegen/subkernel.h"
#include "conv/scheme.h"
#include "jit/named_launch.h"

namespace snug::conv {
namespace {

using codegen::Slot;

int64_t bytes_of_part(const Problem& p) { return p.w.size() * itemsize(compute_dtype(p.dtype())); }

int64_t part_count(const Problem& p, const Scheme& scheme, int64_t workspace) {
  return std::max<int64_t>(std::min(scheme.parts, workspace / bytes_of_part(p)), 1);
}

std::string_view implementation_of(const Problem& p, const Scheme& scheme) {
  return scheme.is_depthwise ? "depthwise kernel" : p.has_few_channels() ? "implicit GEMM" : "general kernel";
}

std::string images_type(const Tensor& t) {
  std::string arguments;
  for (const int64_t size : t.shape()) arguments += fmt::format("{}, ", size);
  for (int64_t axis = 0; axis < 4; ++axis) {
    arguments += fmt::format("{}, ", t.shape(axis) == 1 ? 0 : t.strides()[axis]);
  }
  return fmt::format("Images<{}{}>", arguments, std::min<int64_t>(t.alignment(), 16) / itemsize(t.dtype()));
}

std::string window_type(const Problem& p, int axis) {
  const Window& window = p.windows[axis];
  return fmt::format("Window<{}, {}, {}, {}, {}, {}>", p.x.shape(2 + axis), p.y.shape(2 + axis),
                     p.w.shape(2 + axis), window.stride, window.dilation, window.padding_before);
}

/// The `Epilogue` of operands.cuh. Its operands are appended to `slots`.
std::string epilogue_type(const loop::Fused::Spliced& writer, std::vector<Slot>& slots) {
  const loop::Loop& loop = writer.loop;
  std::string members, loads;
  std::vector<std::string> values;
  for (size_t i = 0; i < loop.inputs.size(); ++i) {
    const loop::Access& input = loop.inputs[i];
    const std::string slot = fmt::format("parameters.slots[{}]", slots.size());
    if (!writer.places[i]) {
      values.emplace_back("cast<T>(sums[l])");
      continue;
    }
    const bool is_addressed = input.storage->is_addressed();
    slots.push_back(
        {is_addressed ? Slot::Kind::input : Slot::Kind::immediate, static_cast<int64_t>(*writer.places[i])});
    values.push_back(is_addressed ? fmt::format("x{}[l]", i)
                                  : fmt::format("bit_cast<{}>({})", input.dtype, slot));
    if (!is_addressed) continue;
    members += fmt::format("  Vec<{}, N> x{};\n", input.dtype, i);
    loads += fmt::format("    x{} = {}::read<N>(global_pointer<{}>({}), at);\n", i,
                         images_type(input.tensor(loop.shape)), input.dtype, slot);
  }
  return fmt::format(
      "template <int N>\nstruct Epilogue {{\n{0}"
      "  DEVICE void fetch(const Parameters& parameters, Point at) {{\n{1}  }}\n"
      "  DEVICE void finish(const Parameters& parameters, Point at, const Real* sums) const {{\n"
      "    Vec<{2}, N> results;\n"
      "    UNROLL for (int l = 0; l < N; ++l) {{\n{3}results[l] = v{4};\n    }}\n"
      "    {5}::write(global_pointer<{2}>(parameters.slots[2]), at, results);\n"
      "  }}\n}};\n",
      members, loads, loop.outputs[0].dtype,
      codegen::elementwise_statements(loop.program, [&](int i) { return values[i]; }),
      loop.program.results[0], images_type(loop.outputs[0].tensor(loop.shape)));
}

class GeneratedLaunch final : public jit::NamedLaunch {
 public:
  GeneratedLaunch(const Problem& p, const loop::Fused& fused, const Target& target) {
    const Scheme scheme = scheme_for(p, target.gpu.sm);
    const int64_t parts = part_count(p, scheme, target.workspace);
    std::vector<Slot> slots = {
        {Slot::Kind::input, 0}, {Slot::Kind::input, 1}, {Slot::Kind::output, 0}, {Slot::Kind::workspace}};
    const std::string epilogue = epilogue_type(fused.writer(), slots);
    const auto module = jit::load(
        fmt::format("{}{}using T = {};\nusing Index = {};\n"
                    "constexpr int pass_number = {};\nconstexpr bool channels_last = {};\nconstexpr Index "
                    "parts = {};\n"
                    "#include \"conv/operands.cuh\"\n"
                    "using X = {};\nusing W = {};\nusing Y = {};\nusing Down = {};\nusing Across = {};\n{}{}",
                    jit::no_contraction, codegen::declare_parameters(slots.size()), p.dtype(),
                    fits_32_bits(p) ? i32 : i64, static_cast<int>(p.pass), is_channels_last(p), parts,
                    images_type(p.x), images_type(p.w), images_type(p.y), window_type(p, 0),
                    window_type(p, 1), epilogue, scheme.source),
        target);
    implementation_ = implementation_of(p, scheme);
    kernels_.push_back({module->kernel("convolve"), {scheme.blocks * parts, scheme.threads}, slots, nullptr});
    if (parts > 1)
      kernels_.push_back({module->kernel("add_parts"), {ceil_div(p.w.size(), 32), 256}, slots, nullptr});
  }

  void enqueue(const Addresses& at) const override {
    for (const codegen::SlotKernel& kernel : kernels_) kernel.launch(at);
  }

  std::string_view implementation() const override { return implementation_; }

 private:
  std::string_view implementation_;
  std::vector<codegen::SlotKernel> kernels_;
};

}  // namespace

int64_t generated_workspace(const Problem& problem, int64_t limit) {
  if (problem.pass != Pass::w) return 0;
  const int64_t parts = part_count(problem, scheme_for(problem), limit);
  return parts == 1 ? 0 : parts * bytes_of_part(problem);
}

KernelEstimate generated_estimate(const Problem& problem) {
  const Scheme scheme = scheme_for(problem);
  return {.implementation = implementation_of(problem, scheme),
          .instructions = scheme.instructions,
          .launches = scheme.parts > 1 ? 3.0 : 1.0};
}

std::unique_ptr<Launch> prepare_generated(const Settings& settings, const loop::Fused& fused,
                                          const Target& target) {
  return std::make_unique<GeneratedLaunch>(Problem(settings, fused), fused, target);
}

}  // namespace snug::conv
