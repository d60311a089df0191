#include "fft/fused/passes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codegen/expression.h"

namespace snug::fourier {
namespace {

bool is_immediate(const Tensor& t) { return t.storage()->kind() == Storage::Kind::immediate; }

bool has_aligned_pairs(const Tensor& t) {
  for (int64_t axis = 0; axis + 1 < t.ndim(); ++axis) {
    if (t.shape(axis) > 1 && t.strides()[axis] % 2 != 0) return false;
  }
  return t.strides().back() == 1 && t.alignment() >= 2 * itemsize(t.dtype());
}

std::string row_type(const Tensor& t) {
  if (is_immediate(t)) return fmt::format("Immediate<{}>", t.dtype());
  return fmt::format("Row<{}, {}, {}>", t.dtype(), t.strides().back(), has_aligned_pairs(t));
}

std::string row_initialiser(std::string_view name, const Tensor& t, size_t slot, const RowOrder& order) {
  return fmt::format("{}(arguments.slots[{}], {} + {})", name, slot,
                     codegen::offset_expression(order.sizes(true), order.strides(t, true), "channel"),
                     codegen::offset_expression(order.sizes(false), order.strides(t, false), "batch"));
}

/// The body of a side's `evaluate`.
std::string evaluation(const Side& side) {
  loop::Program program = side.through.loop.program;
  loop::Instruction& last = program.code[program.results[0]];
  // The rounding to half precision is left to the store, which does two in one instruction.
  if (side.output_slot) last.dtype = compute_dtype(last.dtype);
  DType of_result = last.dtype;
  for (loop::Instruction& instruction : program.code) {
    if (instruction.code != loop::Instruction::Code::load) continue;
    if (side.through.places[instruction.input]) {
      instruction.dtype = compute_dtype(instruction.dtype);
    } else {
      of_result = instruction.dtype;
    }
  }
  const auto input = [&](int i) {
    return side.through.places[i] ? fmt::format("fft::widened(raw.in{}, i)", i)
                                  : fmt::format("cast<{}>(sample)", of_result);
  };
  // A transform alone is a sum, and is a little faster with contraction.
  return fmt::format("{}{}return v{};", program.cost() > 0 ? jit::no_contraction : "",
                     codegen::elementwise_statements(program, input), program.results[0]);
}

}  // namespace

ArgumentBinder::ArgumentBinder(const Operands& operands) {
  if (operands.inputs.size() >= most_operands) throw Error("fft_conv: too many operands for one kernel");
  for (const Tensor& t : operands.inputs)
    immediate_bytes_.push_back(is_immediate(t) ? itemsize(t.dtype()) : 0);
}

Arguments ArgumentBinder::operator()(const Addresses& at) const {
  Arguments arguments{};
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    if (immediate_bytes_[i] != 0) {
      std::memcpy(&arguments.slots[i], at.inputs[i], immediate_bytes_[i]);
    } else {
      arguments.slots[i] = reinterpret_cast<uintptr_t>(at.inputs[i]);
    }
  }
  arguments.slots[at.inputs.size()] = reinterpret_cast<uintptr_t>(at.outputs[0]);
  return arguments;
}

std::string define_side(std::string_view name, const Side& side, const RowOrder& order) {
  std::string raw;
  std::string rows;
  std::string reads;
  std::string prefetches;
  std::vector<std::string> initialisers;
  int64_t widest = 1;
  const auto& [loop, slots] = side.through;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i]) continue;
    const Tensor t = loop.inputs[i].tensor(loop.shape);
    const std::string row = fmt::format("in{}", i);
    raw += fmt::format("Vec<{}, width> {}; ", t.dtype(), row);
    rows += fmt::format("{} {}; ", row_type(t), row);
    reads += fmt::format("{}.read<width>(at), ", row);
    prefetches += fmt::format("{}.prefetch(at); ", row);
    initialisers.push_back(row_initialiser(row, t, *slots[i], order));
    widest = std::max(widest, itemsize(t.dtype()));
  }
  if (side.output_slot) {
    const Tensor output = loop.outputs[0].tensor(loop.shape);
    rows += fmt::format("{} result;", row_type(output));
    initialisers.push_back(row_initialiser("result", output, *side.output_slot, order));
  }
  const Placement& w = side.placement;
  return fmt::format(
      "struct {0} {{\n"
      "  static constexpr Placement placement{{{1}, {2}, {3}, {4}, {5}, {6}}};\n"
      "  static constexpr int width = {7}, widest_element = {8};\n"
      "  struct Raw {{ {9}}};\n"
      "  {10}\n"
      "  DEVICE {0}(const Arguments& arguments, u64 channel, u64 batch){11}{12} {{}}\n"
      "  DEVICE Raw read(i64 at) const {{ return {{{13}}}; }}\n"
      "  DEVICE void prefetch(i64 at) const {{ {14}}}\n"
      "  static DEVICE auto evaluate(const Raw& raw, int i, Real sample) {{\n{15}\n  }}\n"
      "}};\n",
      name, w.length, w.shift, w.step, w.begin, w.end, w.periodic, w.keeps_pairs() ? 2 : 1, widest, raw, rows,
      initialisers.empty() ? "" : " : ", fmt::join(initialisers, ", "), reads, prefetches, evaluation(side));
}

Pass::Pass(std::shared_ptr<const jit::Kernel> kernel, const BlockShape& shape, const Target& target)
    : kernel_(std::move(kernel)),
      block_{1, shape.threads(), shape.shared_bytes},
      frame_parts_(shape.frame_parts),
      teams_(shape.teams()) {
  const int64_t resident = kernel_->resident_blocks(block_.threads, block_.shared_bytes);
  shares_ = std::max<int64_t>(1, resident * target.gpu.multiprocessors / frame_parts_);
  is_alone_ = resident == 1;
}

void Pass::enqueue(const Arguments& arguments, void* scratch, void* spectra, int64_t first, int64_t count,
                   NativeStream stream) const {
  // Blocks of one wave finish far apart, which leaves multiprocessors half empty at the end. Shorter blocks
  // lose less there, and more in filling their tables; no other block hides that for one that runs alone.
  const double rounds = static_cast<double>(count) / static_cast<double>(shares_ * teams_);
  const int64_t waves = is_alone_ ? 1 : std::max<int64_t>(1, static_cast<int64_t>(std::sqrt(rounds) / 2));
  const Share share{first, count, round_up(ceil_div(count, shares_ * waves), teams_)};
  jit::Grid grid = block_;
  grid.blocks = ceil_div(count, share.per_block) * frame_parts_;
  kernel_->launch(grid, stream, arguments, scratch, spectra, share);
}

PassSource::PassSource(BlockShape shape, std::string_view file, std::string_view sides)
    : shape_(std::move(shape)) {
  const std::vector<int> reversed(shape_.radices.rbegin(), shape_.radices.rend());
  text_ = fmt::format(
      "#include \"codegen/kernels/math.cuh\"\n"
      "namespace fft {{\n"
      "using Real = {};\n"
      "constexpr int points = {}, per_thread = {}, block_threads = {}, shared_bytes = {};\n"
      "constexpr int split_rows = {}, row_length = {};\n"
      "template <class L, int... Radices> struct Transform;\n"
      "template <class L> using ForwardOf = Transform<L, {}>;\n"
      "template <class L> using InverseOf = Transform<L, {}>;\n"
      "}}\n"
      "#include \"fft/kernels/{}.cuh\"\n"
      "using fft::Arguments, fft::Placement, fft::Row, fft::Immediate, fft::Real;\n"
      "{}",
      shape_.real, shape_.points, shape_.per_thread, shape_.threads(), shape_.shared_bytes, shape_.split_rows,
      shape_.row_length, fmt::join(shape_.radices, ", "), fmt::join(reversed, ", "), file, sides);
}

PassSource& PassSource::add(std::string_view name, std::string_view instance) {
  return add(
      name,
      "const __grid_constant__ Arguments arguments, fft::Complex* scratch, void* spectra, fft::Share share",
      fmt::format("{}(arguments, scratch, spectra, share)", instance));
}

PassSource& PassSource::add(std::string_view name, std::string_view parameters, std::string_view call) {
  constexpr int registers_per_multiprocessor = 65536;
  const int blocks = std::max(1, registers_per_multiprocessor / (shape_.threads() * shape_.registers));
  text_ += fmt::format("extern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{\n  fft::{};\n}}\n",
                       shape_.threads(), blocks, name, parameters, call);
  return *this;
}

void PassSource::compile(const Target& target) {
  target_ = target;
  module_ = jit::load(text_, target);
}

}  // namespace snug::fourier
