#include "sweep/grid.h"

#include <fmt/ranges.h>
#include <snug/bytes.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace bench::sweep {
namespace {

using namespace snug;
using test::Case;

constexpr std::string_view packed = "_packed";

std::optional<DType> first_among(const Case& row, const std::vector<DType>& wanted) {
  const auto found = std::ranges::find_first_of(wanted, row.dtypes);
  return found == wanted.end() ? std::nullopt : std::optional(*found);
}

/// The strides that make `axis` the fastest.
Layout with_fastest(const Shape& shape, int64_t axis) {
  Shape stored = shape;
  std::rotate(stored.begin() + axis, stored.begin() + axis + 1, stored.end());
  Strides strides = Layout::contiguous(stored).strides;
  std::rotate(strides.begin() + axis, strides.end() - 1, strides.end());
  return {shape, strides};
}

/// For the first input, by name.
std::vector<std::pair<const char*, Layout>> layouts_of(const Case& row, const Shape& shape) {
  const Layout plain = Layout::contiguous(shape);
  if (!row.tries_layouts || plain.rank() == 0) return {};
  Layout sliced = plain;
  for (int64_t& stride : sliced.strides) stride = checked_mul(stride, 2);
  std::vector<std::pair<const char*, Layout>> layouts = {{"sliced", sliced}};
  if (plain.rank() > 1) layouts.emplace_back("transposed", with_fastest(shape, plain.rank() - 2));
  if (plain.rank() > 3 && family_of(row) != "attention")
    layouts.emplace_back("channels_last", with_fastest(shape, 1));
  if (row.is_elementwise) {
    layouts.emplace_back("misaligned", plain).second.offset = 1;
    layouts.emplace_back("broadcast", plain).second.strides[0] = 0;
  }
  return layouts;
}

std::vector<Input> inputs_of(const Case& row, const Form& form, DType dtype) {
  std::vector<Input> inputs;
  for (const Shape& shape : form.shapes) {
    const test::Input& given = row.inputs.at(inputs.size());
    Input input{given.dtype.value_or(dtype), Layout::contiguous(shape), given.range};
    if (given.dtype && form.index_bound != 0) {
      input = {i64, input.layout, {0, static_cast<double>(form.index_bound)}};
    } else if (is_integer(given.dtype.value_or(f32)) && !inputs.empty()) {
      // They may be indices into rows that are now shorter. PyTorch takes no negative ones.
      input.range = {0, std::min(given.range.high, static_cast<double>(form.shapes[0].back()))};
    } else if (input.dtype == boolean || input.dtype == u8) {
      input.range = {0, input.dtype == boolean ? 2 : std::max(given.range.high, 2.0)};
    }
    if (is_integer(dtype) && !given.dtype && input.range.low > 0)
      input.range.low = std::ceil(input.range.low);
    inputs.push_back(std::move(input));
  }
  return inputs;
}

/// Every form is timed in the case's first dtype and in 16 bits. The usual form is also timed in each layout,
/// and in more dtypes. The pointwise ops share their kernels' addressing, so only a few have all of those.
void add_cells(const Case& row, const std::string& op, Scale scale, std::vector<Cell>& cells) {
  const std::vector<Form> forms = forms_of(row, scale);
  const DType first = row.dtypes[0];
  const DType narrow = first_among(row, {bf16, f16}).value_or(first);
  const auto cell = [&](const Form& form, DType dtype, std::string_view name) {
    return Cell{fmt::format("{}/{}/{}", op, dtype, name), &row,
                inputs_of(row, grown(row, form, dtype, scale), dtype)};
  };

  for (const DType dtype : row.dtypes) {
    const bool is_wanted = dtype == first || dtype == narrow || dtype == first_among(row, {i32, i64, i8}) ||
                           (row.tries_layouts && (row.is_elementwise || dtype == f64));
    if (is_wanted) cells.push_back(cell(forms[0], dtype, forms[0].name));
  }
  for (const Form& form : std::span(forms).subspan(1)) {
    if (first != narrow && !is_flat(row)) cells.push_back(cell(form, first, form.name));
    cells.push_back(cell(form, narrow, form.name));
  }
  for (const auto& [name, layout] : layouts_of(row, grown(row, forms[0], narrow, scale).shapes[0]))
    cells.emplace_back(cell(forms[0], narrow, name)).inputs[0].layout = layout;
}

}  // namespace

std::vector<Cell> grid(Scale scale) {
  std::vector<Cell> cells;
  for (const Case& row : test::cases()) {
    // A random op is timed in its packed form, under its plain name.
    if (std::ranges::count(test::cases(), row.name + std::string(packed), &Case::name) != 0) continue;
    add_cells(row, row.name.substr(0, row.name.size() - (row.name.ends_with(packed) ? packed.size() : 0)),
              scale, cells);
  }
  return cells;
}

std::string to_string(const Cell& cell) {
  std::string line = fmt::format("{} {}", cell.name, family_of(*cell.row));
  for (const Input& input : cell.inputs) line += fmt::format(" {}", fmt::join(input.layout.shape, "x"));
  return line;
}

}  // namespace bench::sweep
