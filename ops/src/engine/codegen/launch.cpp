// Joins parts into kernels, and fills in their parameters at each launch.

#include "codegen/launch.h"

#include <algorithm>

#include "codegen/part.h"

namespace snug::codegen {
namespace {

using loop::Loop;

// A kernel may have 4 KiB of parameters on every card.
constexpr size_t most_slots = 512;

/// The parts of one launch. If there are several, the first slots say for each where its blocks start, which
/// body it runs and where its own slots are. Parts that differ only in sizes and addresses share a body.
class Batch {
 public:
  bool has_room_for(const Part& part) const {
    return parts_.empty() ||
           (part.grid.threads == grid_.threads && slot_count_ + part.slots.size() + 1 <= most_slots &&
            grid_.blocks + part.grid.blocks <= INT32_MAX);
  }

  void add(Part part) {
    grid_ = {grid_.blocks + part.grid.blocks, part.grid.threads,
             std::max(grid_.shared_bytes, part.grid.shared_bytes)};
    slot_count_ += part.slots.size() + 1;
    if (std::count(bodies_.begin(), bodies_.end(), part.body) == 0) bodies_.push_back(part.body);
    parts_.push_back(std::move(part));
  }

  const jit::Grid& grid() const { return grid_; }

  std::vector<Slot> slots() const {
    std::vector<Slot> slots(header_count(), {Slot::Kind::number});
    int64_t first_block = 0;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const int64_t body = std::find(bodies_.begin(), bodies_.end(), parts_[i].body) - bodies_.begin();
      if (i < header_count()) slots[i].value = first_block | body << 32 | std::ssize(slots) << 48;
      slots.insert(slots.end(), parts_[i].slots.begin(), parts_[i].slots.end());
      first_block += parts_[i].grid.blocks;
    }
    return slots;
  }

  std::string source(std::string_view name) const {
    std::string text = fmt::format("{}#include \"codegen/kernels/parts.cuh\"\n{}", jit::no_contraction,
                                   declare_parameters(slots().size()));
    for (size_t i = 0; i < bodies_.size(); ++i) {
      text += fmt::format(
          "DEVICE void body{}(const Parameters& parameters, u32 first_slot, u32 block) {{\n{}}}\n", i,
          bodies_[i]);
    }
    text += fmt::format(
        "extern \"C\" __global__ void __launch_bounds__({}) {}(const __grid_constant__ Parameters "
        "parameters) {{\n"
        "  await_inputs();\n",
        grid_.threads, name);
    if (parts_.size() == 1) return text + "  body0(parameters, 0, blockIdx.x);\n}\n";

    text += fmt::format("  const PartHeader part = find_part<{}>(parameters.slots);\n", parts_.size());
    for (size_t i = 0; i < bodies_.size(); ++i) {
      text += fmt::format(
          "  if (part.body == {0}) return body{0}(parameters, part.first_slot, blockIdx.x - "
          "part.first_block);\n",
          i);
    }
    return text + "}\n";
  }

 private:
  size_t header_count() const { return parts_.size() == 1 ? 0 : parts_.size(); }

  std::vector<Part> parts_;
  std::vector<std::string> bodies_;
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

std::vector<Part> parts_of(const Loop& loop, const GpuInfo& gpu) {
  if (std::optional<Part> stencil = stencil_part(loop)) return {std::move(*stencil)};
  return loop.reduces() ? reduction_parts(loop, gpu) : elementwise_parts(loop);
}

/// The parts of all the loops, with slots that count through all their operands. Each wave needs the one
/// before.
std::vector<std::vector<Part>> waves_of(const std::vector<Loop>& loops, const GpuInfo& gpu) {
  std::vector<std::vector<Part>> waves;
  int64_t first_input = 0;
  int64_t first_output = 0;
  int64_t workspace = 0;
  for (const Loop& loop : loops) {
    const bool reduces = loop.reduces();
    size_t wave = 0;
    for (Part& part : parts_of(loop, gpu)) {
      for (Slot& slot : part.slots) {
        if (slot.kind == Slot::Kind::input || slot.kind == Slot::Kind::immediate) slot.value += first_input;
        if (slot.kind == Slot::Kind::output) slot.value += first_output;
        if (slot.kind == Slot::Kind::workspace) slot.byte_offset += workspace;
      }
      waves.resize(std::max(waves.size(), wave + 1));
      waves[reduces ? wave++ : wave].push_back(std::move(part));
    }
    first_input += std::ssize(loop.inputs);
    first_output += std::ssize(loop.outputs);
    if (reduces) workspace += reduction_workspace(loop);
  }
  return waves;
}

class LoopLaunch final : public Launch {
 public:
  LoopLaunch(const std::vector<Loop>& loops, const Target& target) {
    const std::string name = kernel_name(loops.front());
    for (std::vector<Part>& wave : waves_of(loops, target.gpu)) {
      // Equal bodies next to each other make for fewer distinct kernels.
      const auto key = [](const Part& part) { return std::tie(part.grid.threads, part.body); };
      std::stable_sort(wave.begin(), wave.end(),
                       [&](const Part& a, const Part& b) { return key(a) < key(b); });
      std::vector<Batch> batches(1);
      for (Part& part : wave) {
        if (!batches.back().has_room_for(part)) batches.emplace_back();
        batches.back().add(std::move(part));
      }
      for (const Batch& batch : batches) {
        steps_.push_back({jit::load(batch.source(name), target)->kernel(name), batch.grid(), batch.slots(),
                          jit::index_fault_address(target)});
      }
    }
  }

  void enqueue(const Addresses& at) const override {
    for (const SlotKernel& step : steps_) step.launch(at);
  }

 private:
  std::vector<SlotKernel> steps_;
};

}  // namespace

int64_t workspace_for(const std::vector<Loop>& loops) {
  int64_t bytes = 0;
  for (const Loop& loop : loops) bytes += loop.reduces() ? reduction_workspace(loop) : 0;
  return bytes;
}

std::unique_ptr<Launch> prepare(const std::vector<Loop>& loops, const Target& target) {
  return std::make_unique<LoopLaunch>(loops, target);
}

}  // namespace snug::codegen
