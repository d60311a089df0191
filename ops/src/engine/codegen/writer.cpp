#include "codegen/writer.h"

#include <algorithm>

#include "backend/index_fault.h"
#include "codegen/expression.h"

namespace snug::codegen {

using loop::Access;

Writer::Writer(const Plane& plane, bool declares_outputs) : plane_(plane), loop_(plane.loop()) {
  line("using Index = {};", plane.index_type());
  line("const Index rows = {};", slot({Slot::Kind::number, plane.size(Direction::rows)}));
  line("const Index columns = {};", slot({Slot::Kind::number, plane.size(Direction::columns)}));
  bool gathers = false;
  for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
    const Access& input = loop_.inputs[i];
    if (input.storage->kind() == Storage::Kind::immediate) {
      line("const {0} in{1} = bit_cast<{0}>({2});", input.dtype, i, slot({Slot::Kind::immediate, i}));
    } else if (input.storage->kind() == Storage::Kind::iota) {
      line("const i64 in{} = {};", i, slot({Slot::Kind::number, input.offset}));
    } else {
      line("const {0}* in{1} = global_pointer<{0}>({2});", input.dtype, i, slot({Slot::Kind::input, i}));
    }
    if (!input.indexed || input.is_mapped()) continue;
    line("const i64 bound{} = {};", i, slot({Slot::Kind::number, input.indexed->sizes.back()}));
    gathers = true;
  }
  for (int i = 0; declares_outputs && i < std::ssize(loop_.outputs); ++i) {
    line("{0}* out{1} = global_pointer<{0}>({2});", loop_.outputs[i].dtype, i, slot({Slot::Kind::output, i}));
  }
  for (size_t id = 0; id < loop_.program.code.size(); ++id) {
    const loop::IndexMap& map = loop_.program.code[id].map;
    if (map.size == 0) continue;
    line("const i64 size{} = {};", id, slot({Slot::Kind::number, map.size}));
    line("const i64 shift{} = {};", id, slot({Slot::Kind::number, map.shift}));
  }
  if (gathers) line("IndexFault* fault = global_pointer<IndexFault>({});", slot({Slot::Kind::fault}));
}

void SourceWriter::append(std::string_view text) {
  if (text.starts_with('}')) --depth_;
  subkernel_.body.append(2 * depth_, ' ').append(text).append("\n");
  if (text.ends_with('{')) ++depth_;
}

void SourceWriter::unroll(std::string_view counter, int64_t count) {
  line("UNROLL for (int {0} = 0; {0} < {1}; ++{0}) {{", counter, count);
}

std::string SourceWriter::slot(Slot slot) {
  subkernel_.slots.push_back(slot);
  return fmt::format("slot({})", subkernel_.slots.size() - 1);
}

bool Writer::is_loaded(int input) const {
  return loop_.inputs[input].storage->is_addressed() && !loop_.inputs[input].indexed;
}

std::string Writer::lane_offset(const Access& access, Lanes lanes) const {
  if (plane_.lane_access(access, lanes.direction, lanes.count) == LaneAccess::broadcast)
    return plane_.offset(access, "r", "c");
  return lanes.direction == Direction::rows ? plane_.offset(access, "r + l", "c")
                                            : plane_.offset(access, "r", "c + l");
}

void Writer::load(int input, std::string_view vector, Lanes lanes) {
  const Access& access = loop_.inputs[input];
  if (plane_.lane_access(access, lanes.direction, lanes.count) == LaneAccess::vector) {
    line("{} = load<{}>(in{} + ({}));", vector, lanes.count, input, plane_.offset(access, "r", "c"));
  } else {
    line("UNROLL for (int l = 0; l < {}; ++l) {}[l] = in{}[{}];", lanes.count, vector, input,
         lane_offset(access, lanes));
  }
}

void Writer::store(int output, Lanes lanes) {
  const Access& access = loop_.outputs[output];
  if (plane_.lane_access(access, lanes.direction, lanes.count) == LaneAccess::vector) {
    line("store(out{0} + ({1}), y{0});", output, plane_.offset(access, "r", "c"));
  } else {
    line("UNROLL for (int l = 0; l < {0}; ++l) out{1}[{2}] = y{1}[l];", lanes.count, output,
         lane_offset(access, lanes));
  }
}

std::string Writer::value(int id, Lanes lanes, const Names& loaded, const Names& values) const {
  const loop::Instruction& instruction = loop_.program.code[id];
  if (const loop::IndexMap& map = instruction.map; map.size != 0) {
    const std::vector<int>& args = instruction.args;
    const std::string position = fmt::format("({} + shift{}) / {}", values(args[0]), id, map.divisor);
    if (args.size() == 1) return boundary_expression(map, position, fmt::format("size{}", id));
    return fmt::format("if_inside({}, size{}, {}, {})", position, id, values(args[1]), values(args[2]));
  }
  if (instruction.input < 0) return value_expression(loop_.program, id, values);

  const Access& access = loop_.inputs[instruction.input];
  if (access.indexed) {
    const Strides& strides = access.indexed->strides;
    std::string offset = lane_offset(access, lanes);
    for (size_t i = 0; i + 1 < strides.size(); ++i)
      offset += fmt::format(" + {} * {}", values(instruction.args[i]), strides[i]);
    std::string last = values(instruction.args.back());
    if (!access.is_mapped()) {
      last = fmt::format("checked_index<{}>({}, bound{}, {}, active ? fault : nullptr)", instruction.wraps,
                         last, instruction.input, detail::index_fault_id(loop_.name()));
    }
    return fmt::format("gather(in{} + ({}), {}, {})", instruction.input, offset, last, strides.back());
  }
  if (access.storage->kind() == Storage::Kind::immediate) return fmt::format("in{}", instruction.input);
  if (access.storage->kind() != Storage::Kind::iota) return loaded(instruction.input);
  // The mask changes nothing, but shows the compiler that the lanes differ only in their low bits, so that
  // they share a call of the packed generator.
  const auto is_packed_draw = [](const loop::Instruction& i) {
    return i.op != nullptr && i.op->name.starts_with("philox_");
  };
  if (std::ranges::any_of(loop_.program.code, is_packed_draw) &&
      plane_.lane_access(access, lanes.direction, lanes.count) == LaneAccess::vector)
    return fmt::format("(((in{} + ({})) & -{}) | l)", instruction.input, plane_.offset(access, "r", "c"),
                       lanes.count);
  return fmt::format("in{} + ({})", instruction.input, lane_offset(access, lanes));
}

void Writer::compute_and_store(Lanes lanes, const Names& loaded) {
  const loop::Program& program = loop_.program;
  const auto outputs = static_cast<int>(loop_.outputs.size());
  for (int i = 0; i < outputs; ++i) line("Vec<{}, {}> y{};", loop_.outputs[i].dtype, lanes.count, i);
  unroll("l", lanes.count);
  for (int id = 0; id < std::ssize(program.code); ++id) {
    line("const {} v{} = {};", program.code[id].dtype, id,
         value(id, lanes, loaded, [](int arg) { return fmt::format("v{}", arg); }));
  }
  for (int i = 0; i < outputs; ++i) line("y{}[l] = v{};", i, program.results[i]);
  close();
  for (int i = 0; i < outputs; ++i) store(i, lanes);
}

Subkernel SourceWriter::finish(const jit::Grid& grid) {
  subkernel_.grid = grid;
  return std::move(subkernel_);
}

}  // namespace snug::codegen
