// Joins subkernels into kernels, and those into a launch.

#include "codegen/launch.h"

#include <algorithm>
#include <utility>

#include "codegen/subkernel.h"

namespace snug::codegen {
namespace {

using loop::Loop;

// A kernel may have 4 KiB of parameters on every card.
constexpr size_t most_slots = 512;

/// The subkernels of one launch. If there are several, the first slots say for each where its blocks start,
/// which body it runs and where its slots are. Those that differ only in sizes and addresses share a body.
class Batch {
 public:
  bool has_room_for(const Subkernel& subkernel) const {
    return subkernels_.empty() || (subkernel.grid.threads == grid_.threads &&
                                   slot_count_ + subkernel.slots.size() + 1 <= most_slots &&
                                   grid_.blocks + subkernel.grid.blocks <= INT32_MAX);
  }

  void add(Subkernel subkernel) {
    grid_ = {grid_.blocks + subkernel.grid.blocks, subkernel.grid.threads,
             std::max(grid_.shared_bytes, subkernel.grid.shared_bytes)};
    slot_count_ += subkernel.slots.size() + 1;
    if (std::count(bodies_.begin(), bodies_.end(), subkernel.body) == 0) bodies_.push_back(subkernel.body);
    subkernels_.push_back(std::move(subkernel));
  }

  void prefetch(std::vector<Slot> ranges) { prefetches_ = std::move(ranges); }

  const jit::Grid& grid() const { return grid_; }

  std::vector<Slot> slots() const {
    std::vector<Slot> slots(header_count(), {Slot::Kind::number});
    int64_t first_block = 0;
    for (size_t i = 0; i < subkernels_.size(); ++i) {
      const int64_t body = std::find(bodies_.begin(), bodies_.end(), subkernels_[i].body) - bodies_.begin();
      if (i < header_count()) slots[i].value = first_block | body << 32 | std::ssize(slots) << 48;
      slots.insert(slots.end(), subkernels_[i].slots.begin(), subkernels_[i].slots.end());
      first_block += subkernels_[i].grid.blocks;
    }
    // The first header needs no start, so it has the share of the blocks that are its own.
    if (alternates()) slots[0].value |= ceil_div(subkernels_[0].grid.blocks << 32, grid_.blocks);
    slots.insert(slots.end(), prefetches_.begin(), prefetches_.end());
    return slots;
  }

  std::string source(std::string_view name) const {
    std::string text = fmt::format("{}#include \"codegen/kernels/subkernels.cuh\"\n{}", jit::no_contraction,
                                   declare_parameters(slots().size()));
    for (size_t i = 0; i < bodies_.size(); ++i) {
      text += fmt::format(
          "DEVICE void body{}(const Parameters& parameters, u32 first_slot, u32 block) {{\n{}}}\n", i,
          bodies_[i]);
    }
    text += fmt::format(
        "extern \"C\" __global__ void __launch_bounds__({}) {}(const __grid_constant__ Parameters "
        "parameters) {{\n",
        grid_.threads, name);
    if (!prefetches_.empty()) {
      text += fmt::format("  prefetch_ranges<{}>(parameters.slots + {});\n", prefetches_.size() / 2,
                          slots().size() - prefetches_.size());
    }
    text += "  await_inputs();\n";
    if (subkernels_.size() == 1) return text + "  body0(parameters, 0, blockIdx.x);\n}\n";

    text += fmt::format(
        "  const SubkernelBlock subkernel = {}(parameters.slots);\n",
        alternates() ? "alternate_subkernels" : fmt::format("find_subkernel<{}>", subkernels_.size()));
    for (size_t i = 0; i < bodies_.size(); ++i) {
      text += fmt::format(
          "  if (subkernel.body == {0}) return body{0}(parameters, subkernel.first_slot, subkernel.block);\n",
          i);
    }
    return text + "}\n";
  }

 private:
  /// Whether the blocks of two subkernels take turns, so that both sweep through memory together. What they
  /// both read is then fetched once, and sectors that each writes a part of are completed in L2.
  bool alternates() const {
    constexpr int64_t fewest_blocks = 128;
    return subkernels_.size() == 2 &&
           std::min(subkernels_[0].grid.blocks, subkernels_[1].grid.blocks) >= fewest_blocks;
  }
  size_t header_count() const { return subkernels_.size() == 1 ? 0 : subkernels_.size(); }

  std::vector<Subkernel> subkernels_;
  std::vector<std::string> bodies_;
  std::vector<Slot> prefetches_;
  jit::Grid grid_{.blocks = 0};
  size_t slot_count_ = 0;
};

/// What profilers show: the ops of the first loop, as an identifier.
std::string kernel_name(const Loop& loop) {
  std::string name = "snug_" + loop.name().substr(0, 100);
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c < '0' || (c > '9' && c < 'a') || c > 'z'; }, '_');
  return name;
}

std::vector<Subkernel> subkernels_of(const Loop& loop, const GpuInfo& gpu, Sizes sizes, bool is_alone) {
  // A stencil's kernel is always written for its sizes.
  if (sizes == Sizes::fixed || !is_brief(loop)) {
    if (std::optional<Subkernel> stencil = stencil_subkernel(loop)) return {std::move(*stencil)};
  }
  if (loop.reduces()) return reduction_subkernels(loop, gpu, sizes);
  // A small loop takes as long as one thread's arithmetic, so its vectors are narrowed until it fills the
  // card.
  constexpr int cheap_program = 16;
  return elementwise_subkernels(
      loop, sizes, is_alone && loop.program.cost() > cheap_program ? gpu.multiprocessors * 3 / 4 : 0);
}

/// The subkernels of all the loops, with slots that count through all their operands. Each wave needs the one
/// before.
std::vector<std::vector<Subkernel>> waves_of(const std::vector<Loop>& loops, const GpuInfo& gpu,
                                             Sizes sizes) {
  std::vector<std::vector<Subkernel>> waves;
  int64_t first_input = 0;
  int64_t first_output = 0;
  int64_t workspace = 0;
  for (const Loop& loop : loops) {
    const bool reduces = loop.reduces();
    size_t wave = 0;
    for (Subkernel& subkernel : subkernels_of(loop, gpu, sizes, loops.size() == 1)) {
      for (Slot& slot : subkernel.slots) {
        if (slot.kind == Slot::Kind::input || slot.kind == Slot::Kind::immediate) slot.value += first_input;
        if (slot.kind == Slot::Kind::output) slot.value += first_output;
        if (slot.kind == Slot::Kind::workspace) slot.byte_offset += workspace;
      }
      waves.resize(std::max(waves.size(), wave + 1));
      waves[reduces ? wave++ : wave].push_back(std::move(subkernel));
    }
    first_input += std::ssize(loop.inputs);
    first_output += std::ssize(loop.outputs);
    if (reduces) workspace += reduction_workspace(loop, sizes);
  }
  return waves;
}

/// The first kernel gets the `prefetches`.
std::unique_ptr<Launch> launch_of(const std::vector<Loop>& loops, const Target& target, Sizes sizes,
                                  std::vector<Slot> prefetches) {
  const std::string name = kernel_name(loops.front());
  std::vector<SlotKernel> kernels;
  for (std::vector<Subkernel>& wave : waves_of(loops, target.gpu, sizes)) {
    // Equal bodies next to each other make for fewer distinct kernels.
    std::ranges::stable_sort(wave, {}, [](const Subkernel& subkernel) {
      return std::tie(subkernel.grid.threads, subkernel.body);
    });
    std::vector<Batch> batches(1);
    for (Subkernel& subkernel : wave) {
      if (!batches.back().has_room_for(subkernel)) batches.emplace_back();
      batches.back().add(std::move(subkernel));
    }
    batches[0].prefetch(std::exchange(prefetches, {}));
    for (const Batch& batch : batches) {
      jit::Grid grid = batch.grid();
      grid.shrinks_l1 = grid.blocks <= 2 * target.gpu.multiprocessors;
      kernels.push_back({jit::load(batch.source(name), target)->kernel(name), grid, batch.slots(),
                         jit::index_fault_address(target)});
    }
  }
  return jit::make_launch([kernels = std::move(kernels)](const Addresses& at) {
    for (const SlotKernel& kernel : kernels) kernel.launch(at);
  });
}

}  // namespace

int64_t workspace_for(const std::vector<Loop>& loops, Sizes sizes) {
  int64_t bytes = 0;
  for (const Loop& loop : loops) bytes += loop.reduces() ? reduction_workspace(loop, sizes) : 0;
  return bytes;
}

std::unique_ptr<Launch> prepare(const std::vector<Loop>& loops, const Target& target, Sizes sizes) {
  return launch_of(loops, target, sizes, {});
}

std::unique_ptr<Launch> prepare_prefetching(const Loop& loop, const std::vector<int64_t>& prefetched,
                                            const Target& target) {
  // Always as many, so that equal loops share a kernel whatever follows them.
  std::vector<Slot> ranges(2 * most_prefetches, {Slot::Kind::number});
  for (size_t i = 0; i < prefetched.size(); ++i) {
    ranges.at(2 * i) = {Slot::Kind::input, static_cast<int64_t>(loop.inputs.size() + i)};
    ranges.at(2 * i + 1).value = prefetched[i];
  }
  return launch_of({loop}, target, Sizes::fixed, std::move(ranges));
}

}  // namespace snug::codegen
