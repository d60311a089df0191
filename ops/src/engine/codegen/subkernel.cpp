// How a generated kernel gets its parameters.

#include <cstring>

#include "codegen/subkernel.h"

namespace snug::codegen {
namespace {

int64_t value_of(const Slot& slot, const Addresses& at, void* fault) {
  const auto moved = [&](const void* address) {
    return reinterpret_cast<intptr_t>(address) + slot.byte_offset;
  };
  int64_t bits = slot.value;
  switch (slot.kind) {
    case Slot::Kind::number: break;
    case Slot::Kind::immediate:
      // An immediate's storage has 16 bytes, whatever its dtype.
      std::memcpy(&bits, static_cast<const std::byte*>(at.inputs[slot.value]) + slot.byte_offset,
                  sizeof bits);
      break;
    case Slot::Kind::input: return moved(at.inputs[slot.value]);
    case Slot::Kind::output: return moved(at.outputs[slot.value]);
    case Slot::Kind::workspace: return moved(at.workspace);
    case Slot::Kind::fault: return moved(fault);
  }
  return bits;
}

}  // namespace

std::string declare_parameters(size_t slots) {
  return fmt::format(
      "#include \"codegen/kernels/reduce.cuh\"\n"
      "struct Parameters {{ u64 slots[{}]; }};\n"
      "#define slot(i) parameters.slots[first_slot + i]\n",
      slots);
}

Subkernel write_slice(loop::Loop loop, int64_t first, int64_t count,
                      const std::function<Subkernel(const loop::Loop&)>& write) {
  loop.shape[0] = count;
  for (loop::Access& input : loop.inputs) input.offset += first * input.strides[0];
  for (loop::Access& output : loop.outputs) output.offset += first * output.strides[0];
  Subkernel subkernel = write(loop);
  // The launch has the addresses of the whole loop.
  for (Slot& slot : subkernel.slots) {
    if (slot.kind != Slot::Kind::input && slot.kind != Slot::Kind::output) continue;
    const loop::Access& access = (slot.kind == Slot::Kind::input ? loop.inputs : loop.outputs)[slot.value];
    slot.byte_offset += first * access.strides[0] * itemsize(access.dtype);
  }
  return subkernel;
}

std::vector<int64_t> SlotKernel::parameters(const Addresses& at) const {
  std::vector<int64_t> values;
  values.reserve(slots.size());
  for (const Slot& slot : slots) values.push_back(value_of(slot, at, fault));
  return values;
}

}  // namespace snug::codegen
