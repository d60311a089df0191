#include "index/sort_method.h"

#include "lines.h"

namespace snug::indexing {

std::string problem_source(const SortProblem& p) {
  const SortSizes s(p);
  const std::string position = fmt::format("u{}", 8 * s.position_bytes);
  const int64_t position_bits =
      s.entry_bytes == 8 && s.key_bits <= 32 && s.length <= INT32_MAX ? 32 : 8 * s.entry_bytes - s.key_bits;
  const std::string entry = s.entry_bytes > 8
                                ? fmt::format("WideEntry<{}>", position)
                                : fmt::format("PackedEntry<u{}, {}>", 8 * s.entry_bytes, position_bits);
  const auto offset = [](const Tensor& t) {
    return t.defined()
               ? fmt::format("{} + at * {}", detail::line_start_expression(t.layout()), t.strides().back())
               : "0";
  };
  const auto function = [](std::string_view name, const std::string& expression) {
    return fmt::format(
        "  static DEVICE i64 {}_offset([[maybe_unused]] u64 line, [[maybe_unused]] i64 at) {{ return {}; "
        "}}\n",
        name, expression);
  };
  return fmt::format(
      R"(struct Problem {{
  using Stored = {};
  using In = {};
  using Index = {};
  using Position = {};
  using Entry = {};
  static constexpr u64 lines = {}, length = {}, kept = {};
  static constexpr bool descending = {}, has_values = {}, has_positions = {};
  static constexpr bool has_origins = {}, reads_across = {}, writes_across = {};
{}{}{}  static DEVICE In convert(Stored x, [[maybe_unused]] IndexFault* fault) {{ return {}; }}
}};
)",
      p.indices ? p.indices->tensor.dtype() : p.in.dtype(),
      p.indices ? fmt::format("u{}", 8 * s.value_bytes) : to_string(p.in.dtype()),
      p.positions.defined() ? p.positions.dtype() : i64, position, entry, s.lines, s.length, s.kept,
      p.descending, p.values.defined(), p.positions.defined(), p.has_origins, detail::is_interleaved(p.in),
      detail::is_interleaved(s.out),
      function("in", p.indices ? codegen::offset_expression(p.indices->tensor.shape(),
                                                            p.indices->tensor.strides(), "u64(at)")
                               : offset(p.in)),
      function("value", offset(p.values)), function("position", offset(p.positions)),
      p.indices ? fmt::format("min(u64(checked_index(x, {0}, {1}, fault)), u64({0}))", p.indices->bound,
                              p.indices->op)
                : "x");
}

std::string kernel_source(std::string_view name, std::string_view bounds, std::string_view argument,
                          std::string_view call) {
  return fmt::format(
      "extern \"C\" __global__ void __launch_bounds__({}) {}({} a) {{ await_inputs(); {}; }}\n", bounds, name,
      argument, call);
}

}  // namespace snug::indexing
