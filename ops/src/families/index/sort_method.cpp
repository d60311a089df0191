#include "index/sort_method.h"

#include "lines.h"

namespace snug::indexing {

std::string problem_source(std::string_view file, const SortProblem& p, codegen::SizeTable& table) {
  const SortSizes s(p);
  const std::string position = fmt::format("u{}", 8 * s.position_bytes);
  const int64_t position_bits =
      s.entry_bytes == 8 && s.key_bits <= 32 && s.length <= INT32_MAX ? 32 : 8 * s.entry_bytes - s.key_bits;
  const std::string entry = s.entry_bytes > 8
                                ? fmt::format("WideEntry<{}>", position)
                                : fmt::format("PackedEntry<u{}, {}>", 8 * s.entry_bytes, position_bits);
  const auto offset = [&](const Tensor& t) { return t.defined() ? table.offset_in_lines(t.layout()) : "0"; };
  const auto function = [](std::string_view name, const std::string& expression) {
    return fmt::format(
        "  static DEVICE i64 {}_offset([[maybe_unused]] u64 line, [[maybe_unused]] i64 at) {{ return {}; "
        "}}\n",
        name, expression);
  };
  std::string sizes = table.members("u64", {{"lines", s.lines}, {"length", s.length}, {"kept", s.kept}});
  if (p.indices) sizes += table.members("i64", {{"bound", p.indices->bound}});
  std::string offsets = function(
      "in", p.indices ? table.offset(p.indices->tensor.shape(), p.indices->tensor.strides(), "u64(at)")
                      : offset(p.in));
  offsets += function("value", offset(p.values));
  offsets += function("position", offset(p.positions));
  return fmt::format(
      R"(#include "index/kernels/{}.cuh"
{}struct Problem {{
  using Stored = {};
  using In = {};
  using Index = {};
  using Position = {};
  using Entry = {};
  {}
  static constexpr bool descending = {}, has_values = {}, has_positions = {};
  static constexpr bool has_origins = {}, reads_across = {}, writes_across = {};
{}  static DEVICE In convert(Stored x, [[maybe_unused]] IndexFault* fault) {{ return {}; }}
}};
)",
      file, table.preamble(), p.indices ? p.indices->tensor.dtype() : p.in.dtype(),
      p.indices ? fmt::format("u{}", 8 * s.value_bytes) : to_string(p.in.dtype()),
      p.positions.defined() ? p.positions.dtype() : i64, position, entry, sizes, p.descending,
      p.values.defined(), p.positions.defined(), p.has_origins, detail::is_interleaved(p.in),
      detail::is_interleaved(s.out), offsets,
      p.indices ? fmt::format("min(u64(checked_index(x, bound, {}, fault)), u64(bound))", p.indices->op)
                : "x");
}

}  // namespace snug::indexing
