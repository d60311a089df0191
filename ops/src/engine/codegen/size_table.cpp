#include "codegen/size_table.h"

#include "codegen/expression.h"

namespace snug::codegen {

size_t SizeTable::add(int64_t value) {
  values_.at(count_) = value;
  return count_++;
}

std::string SizeTable::number(int64_t value) {
  return has_room() && value != 1 ? fmt::format("given_sizes[{}]", add(value)) : std::to_string(value);
}

std::string SizeTable::members(std::string_view type,
                               std::initializer_list<std::pair<std::string_view, int64_t>> named) {
  std::string text;
  for (const auto& [name, value] : named) {
    text += has_room() ? fmt::format("static constexpr Size<{}, {}> {}{{}}; ", type, add(value), name)
                       : fmt::format("static constexpr {} {} = {}; ", type, name, value);
  }
  return text;
}

std::string SizeTable::offset(const Shape& shape, const Strides& strides, std::string_view index) {
  if (!is_generic()) return offset_expression(shape, strides, index);
  return offset_expression(shape, strides, index, true, [&](int64_t value) { return number(value); });
}

std::string SizeTable::offset_in_lines(const Layout& layout) {
  const std::string start = offset({layout.shape.begin(), layout.shape.end() - 1}, layout.strides, "line");
  return fmt::format("{} + at * {}", start, number(layout.strides.back()));
}

std::string_view SizeTable::preamble() const {
  return is_generic() ? "#include \"jit/kernels/size_table.cuh\"\n" : "";
}

std::string SizeTable::kernel(std::string_view name, std::string_view bounds, std::string_view parameters,
                              std::string_view body) const {
  return fmt::format(
      "extern \"C\" __global__ void {}{}({}{} await_inputs(); {}; }}\n",
      bounds.empty() ? "" : fmt::format("__launch_bounds__({}) ", bounds), name, parameters,
      is_generic() ? ", const __grid_constant__ SizeTable sizes) { share_sizes(sizes);" : ") {", body);
}

}  // namespace snug::codegen
