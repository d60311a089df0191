#include "codegen/expression.h"

namespace snug::codegen {

using Code = loop::Instruction::Code;

std::string offset_expression(const Shape& shape, const Strides& strides, std::string_view index, bool wide,
                              const std::function<std::string(int64_t)>& number) {
  const auto divisor = [&](int64_t value) {
    return number ? fmt::format("decltype(+({}))({})", index, number(value)) : fmt::format("{}u", value);
  };
  std::string sum;
  int64_t inner = 1;
  for (size_t end = shape.size(); end > 0;) {
    // Axes that this operand walks evenly cost one term, whatever other operands do with them.
    int64_t size = 1;
    int64_t stride = 0;
    for (; end > 0 && (size == 1 || shape[end - 1] == 1 || strides[end - 1] == stride * size); --end) {
      if (size == 1) stride = strides[end - 1];
      size *= shape[end - 1];
    }
    if (stride != 0 && size != 1) {
      std::string position = fmt::format("({})", index);
      if (inner != 1) position += " / " + divisor(inner);
      if (end > 0) position += " % " + divisor(size);
      sum += fmt::format("{}{}({})", sum.empty() ? "" : " + ", wide ? "i64" : "i32", position);
      if (stride != 1) sum += " * " + (number ? number(stride) : std::to_string(stride));
    }
    inner *= size;
  }
  return sum.empty() ? "0" : sum;
}

std::string boundary_expression(const loop::IndexMap& map, std::string_view position, std::string_view size) {
  // A remainder is fast only by a constant.
  if (map.boundary == loop::Boundary::wrap) return fmt::format("wrap_index({}, {})", position, map.size);
  return fmt::format("{}_index({}, {})", map.boundary == loop::Boundary::edge ? "clamp" : "reflect", position,
                     size);
}

std::string value_expression(const loop::Program& program, int id,
                             const std::function<std::string(int)>& value) {
  const loop::Instruction& instruction = program.code[id];
  if (instruction.code == Code::cast)
    return fmt::format("cast<{}>({})", instruction.dtype, value(instruction.args[0]));

  std::string parameters;
  std::string arguments;
  for (size_t i = 0; i < instruction.args.size(); ++i) {
    parameters += fmt::format("{}T {}", i > 0 ? ", " : "", "abc"[i]);
    arguments += fmt::format("{}widen({})", i > 0 ? ", " : "", value(instruction.args[i]));
  }
  return fmt::format("cast<{}>([]<class T>({}) {{ return {}; }}({}))", instruction.dtype, parameters,
                     instruction.op->device, arguments);
}

std::string elementwise_statements(const loop::Program& program,
                                   const std::function<std::string(int)>& input) {
  const auto name = [](int id) { return fmt::format("v{}", id); };
  std::string text;
  for (int id = 0; id < std::ssize(program.code); ++id) {
    const loop::Instruction& instruction = program.code[id];
    text += fmt::format(
        "const {} v{} = {};\n", instruction.dtype, id,
        instruction.code == Code::load ? input(instruction.input) : value_expression(program, id, name));
  }
  return text;
}

}  // namespace snug::codegen
