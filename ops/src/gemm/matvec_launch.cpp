// Generates the kernel of a Matvec: its two loops around matvec.cuh.

#include <algorithm>
#include <bit>

#include "codegen/writer.h"
#include "gemm/matvec.h"

namespace snug::gemm {
namespace {

using codegen::Part;
using codegen::Slot;
using loop::Access;

constexpr int64_t tile_rows = 8;
constexpr int64_t chunk_bytes = 64;

/// The sizes that matvec.cuh describes.
struct Schedule {
  Schedule(const Matvec& matvec, const GpuInfo& gpu)
      : parts(matvec.parts()),
        group(matvec.group()),
        groups(ceil_div(matvec.count(), group)),
        depth(std::max<int64_t>(4 / parts, 2)) {
    const int64_t chunks = ceil_div(matvec.terms() * itemsize(matvec.matrix.dtype()), chunk_bytes);
    if (chunks <= warps() * depth / 2) depth = std::max<int64_t>(depth / 2, 2);
    // A set must not have more elements than a block has threads.
    splits = std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(chunks, depth))),
                        ceil_div(tile_rows * group, 32), warps());
    const int64_t set_rows = warps() / splits * tile_rows;
    const int64_t sets = ceil_div(matvec.outputs(), set_rows);
    const int64_t own_sets = ceil_div(sets, ceil_div(1 * gpu.multiprocessors, groups));
    blocks = ceil_div(sets, own_sets);
    turn_sets = std::clamp<int64_t>(threads / 2 / (set_rows * group), 1, std::min<int64_t>(own_sets, 16));
    own_rounds = own_sets * ceil_div(chunks, splits * depth);
  }

  int64_t warps() const { return threads / 32; }
  int64_t stage_bytes() const { return warps() * parts * tile_rows * depth * chunk_bytes; }
  int64_t sums_bytes() const { return turn_sets * warps() * parts * group * tile_rows * 4; }

  /// As many as fit beside `other_bytes` of shared memory.
  int64_t stages(const GpuInfo& gpu, int64_t other_bytes) const {
    // On sm_90 that leaves room for the next kernel to wait beside this one.
    const int64_t room = std::min<int64_t>(gpu.shared_memory_per_block, 108 * 1_KiB) - other_bytes;
    return std::clamp<int64_t>(room / stage_bytes(), 1, own_rounds);
  }

  int threads = static_cast<int>(256);
  int64_t parts, group, groups, depth, splits, blocks, turn_sets, own_rounds;
};

/// Its body is that of a `finisher` for matvec.cuh, at row `r` and column `c`.
Part finisher_part(const Matvec& matvec) {
  const codegen::Plane plane(matvec.after, {true, false});
  codegen::Writer out(plane);
  const codegen::Lanes one{codegen::Direction::columns, 1};
  const std::vector<Access>& inputs = matvec.after.inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!out.is_loaded(i) || matvec.part_of(inputs[i])) continue;
    out.line("Vec<{}, 1> x{};", inputs[i].dtype, i);
    out.load(i, fmt::format("x{}", i), one);
  }
  out.line("return [=](const Vec<f32, parts>& sums) {{");
  out.compute_and_store(one, [&](int i) {
    const std::optional<int64_t> part = matvec.part_of(inputs[i]);
    return part ? fmt::format("sums[{}]", *part) : fmt::format("x{}[0]", i);
  });
  out.line("}};");
  return out.finish({});
}

class MatvecSource {
 public:
  MatvecSource(const Matvec& matvec, const GpuInfo& gpu) : matvec_(matvec), schedule_(matvec, gpu) {
    grid_ = {schedule_.blocks * schedule_.groups, schedule_.threads};
    std::string functions =
        fmt::format("DEVICE void stage(const Parameters& parameters, u32 block) {{\n{}}}\n", stage());
    functions += fmt::format("DEVICE auto finisher(const Parameters& parameters, u32 r, u32 c) {{\n{}}}\n",
                             finisher());
    const std::string entry = kernel();
    const int64_t sums_offset = grid_.shared_bytes;
    const int64_t ring_offset = round_up(sums_offset + schedule_.sums_bytes(), 128);
    const int64_t stages = schedule_.stages(gpu, ring_offset);
    grid_.shared_bytes = ring_offset + stages * schedule_.stage_bytes();
    const Strides& strides = matvec.matrix.strides();
    text_ = fmt::format(
        "using T = {};\n"
        "using Weight = {};\n"
        "constexpr i64 row_stride = {}, part_stride = {}, vector_stride = {};\n"
        "constexpr int terms = {}, parts = {}, group = {}, threads = {}, splits = {}, depth = {};\n"
        "constexpr int stages = {}, turn_sets = {}, ring_offset = {}, sums_offset = {};\n"
        "constexpr bool on_tensor_cores = {}, is_constant = {};\n"
        "#include \"gemm/kernels/matvec.cuh\"\n"
        "{}{}{}",
        matvec.dtype(), matvec.matrix.dtype(), strides[1], matvec.parts() > 1 ? strides[0] : 0,
        vector_stride_, matvec.terms(), matvec.parts(), schedule_.group, schedule_.threads, schedule_.splits,
        schedule_.depth, stages, schedule_.turn_sets, ring_offset, sums_offset,
        matvec.dtype() == f16 || (matvec.dtype() == bf16 && gpu.sm >= 80), matvec.is_constant,
        codegen::declare_parameters(slots_.size()), functions, entry);
  }

  const std::string& text() const { return text_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const jit::Grid& grid() const { return grid_; }

 private:
  std::string slot(Slot slot) {
    slots_.push_back(slot);
    return fmt::format("parameters.slots[{}]", slots_.size() - 1);
  }

  /// The part's body. `numbers` has the op's input for each of the loop's.
  std::string adopt(const Part& part, const loop::Loop& loop, const std::vector<int64_t>& numbers) {
    const size_t first = slots_.size();
    for (Slot own : part.slots) {
      if (own.kind == Slot::Kind::input || own.kind == Slot::Kind::immediate) own.value = numbers[own.value];
      slots_.push_back(own);
    }
    // Weights such as a norm's have left the caches since the last token.
    for (size_t i = 0; i < loop.inputs.size(); ++i) {
      const Access& input = loop.inputs[i];
      if (numbers[i] == 0 || !input.storage->is_addressed() || input.strides != Strides{0, 1}) continue;

      hints_ += fmt::format("  warm({}, {});\n", slot({Slot::Kind::input, numbers[i]}),
                            std::min<int64_t>(input.traffic(loop.shape), 1_MiB));
    }
    return fmt::format("  constexpr u32 first_slot = {};\n{}", first, part.body);
  }

  /// The body of a function that computes the block's vectors. Sets `vectors_`.
  std::string stage() {
    if (!matvec_.is_staged()) {
      vector_stride_ = matvec_.before.inputs[0].strides[0];
      vectors_ = fmt::format("global_pointer<T>({}) + i64(own) * group * vector_stride",
                             slot({Slot::Kind::input, 1}));
      return {};
    }
    // Two rows that a quarter of a warp reads together then meet different banks.
    const int64_t item = itemsize(matvec_.dtype());
    vector_stride_ = (round_up(matvec_.terms() * item, 128) + chunk_bytes) / item;
    loop::Loop loop = matvec_.before;
    loop.outputs[0].strides[0] = matvec_.count() > 1 ? vector_stride_ : 0;
    const Part part = codegen::shared_rows_part(loop, schedule_.threads, static_cast<int>(schedule_.group));
    grid_.shared_bytes = part.grid.shared_bytes + schedule_.group * vector_stride_ * item;
    std::vector<int64_t> numbers;
    while (numbers.size() < loop.inputs.size()) numbers.push_back(std::ssize(numbers) + 1);
    vectors_ = fmt::format("dynamic_shared<T>({})", part.grid.shared_bytes);
    return fmt::format("  T* const out0 = {} - i64(block) * group * vector_stride;\n{}  __syncthreads();\n",
                       vectors_, adopt(part, loop, numbers));
  }

  std::string finisher() {
    std::vector<int64_t> numbers;
    int64_t next = 1 + std::ssize(matvec_.before.inputs);
    for (const Access& input : matvec_.after.inputs) numbers.push_back(matvec_.part_of(input) ? 0 : next++);
    return adopt(finisher_part(matvec_), matvec_.after, numbers);
  }

  /// Blocks that read the same rows are neighbours, so that all but one find them in L2.
  std::string kernel() {
    const auto number = [&](int64_t value) { return slot({Slot::Kind::number, value}); };
    const std::string groups = schedule_.groups > 1 ? number(schedule_.groups) : "1";
    const std::string count = schedule_.group > 1 ? number(matvec_.count()) : "1";
    const std::string outputs = number(matvec_.outputs());
    const std::string matrix = slot({Slot::Kind::input, 0});
    return fmt::format(R"(extern "C" __global__ void __launch_bounds__(threads, {})
matvec(const __grid_constant__ Parameters parameters) {{
{}  const u32 groups = {}, own = blockIdx.x % groups;
  const int count = min(u32({}) - own * group, u32(group));
  multiply({{global_pointer<Weight>({}), {}, u32({}), blockIdx.x / groups, gridDim.x / groups, count}},
           [&] {{ stage(parameters, own); }},
           [&](u32 vector, u32 output) {{ return finisher(parameters, own * group + vector, output); }});
}}
)",
                       schedule_.threads > 256 ? 2 : 3, hints_, groups, count, matrix, vectors_, outputs);
  }

  const Matvec& matvec_;
  Schedule schedule_;
  /// An expression for where the vectors of block `own` are.
  std::string vectors_;
  int64_t vector_stride_ = 0;
  std::vector<Slot> slots_;
  std::string hints_;
  std::string text_;
  jit::Grid grid_;
};

class MatvecLaunch final : public Launch {
 public:
  MatvecLaunch(const MatvecSource& source, const Target& target)
      : kernel_{jit::load(source.text(), target)->kernel("matvec"), source.grid(), source.slots(),
                jit::index_fault_address(target)} {}

  void enqueue(const Addresses& at) const override { kernel_.launch(at); }

 private:
  codegen::SlotKernel kernel_;
};

}  // namespace

std::unique_ptr<Launch> prepare_matvec(const Matvec& matvec, const Target& target) {
  return std::make_unique<MatvecLaunch>(MatvecSource(matvec, target.gpu), target);
}

}  // namespace snug::gemm
