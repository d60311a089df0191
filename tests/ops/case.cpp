// What follows from a row of cases.cpp: its inputs and its tolerance.

#include <snug/views.h>

#include <cfloat>
#include <cmath>

#include "ops/cases.h"

namespace snug::test {
namespace {

Tensor special_values(DType dtype) {
  if (!is_floating(dtype)) {
    const int64_t top = dtype == i64 ? INT64_MAX : dtype == i32 ? INT32_MAX : INT8_MAX;
    return from_vector<int64_t>({0, 1, -1, 2, -2, 7, -7, 8, 31, 32, 63, 64, top, top - 1, -top, -top - 1},
                                {16})
        .to(dtype);
  }
  const double top = dtype == f64 ? DBL_MAX : dtype == f32 ? FLT_MAX : dtype == f16 ? 65504 : 0x1.fep127;
  const double denormal = dtype == f64 ? 0x1p-1060 : dtype == f16 ? 0x1p-20 : 0x1p-130;
  return tensor_of(
      {0, -0.0, 1, -1, 0.5, -2.5, 3, 20, -20, 100, -100, denormal, top, INFINITY, -INFINITY, NAN}, dtype);
}

}  // namespace

Case Case::in_numpy(std::string formula) && {
  numpy = std::move(formula);
  return std::move(*this);
}

Case Case::large(Growth many_rows, Growth one_line, std::optional<DType> dtype) && {
  rows = std::move(many_rows);
  line = std::move(one_line);
  large_dtype = dtype;
  return std::move(*this);
}

Tolerance Case::tolerance_in(DType dtype) const {
  // The parts of a complex product are sums, which may cancel.
  if (dtype == c64 && !calls_library) return {};
  Tolerance total = tolerance;
  if (is_floating(dtype)) total.roundings += inner_roundings * epsilon(dtype) / epsilon(compute_dtype(dtype));
  return total;
}

std::vector<const Case*> cases_where(bool (*wanted)(const Case&)) {
  std::vector<const Case*> rows;
  for (const Case& row : cases()) {
    if (wanted == nullptr || wanted(row)) rows.push_back(&row);
  }
  return rows;
}

void PrintTo(const Case* row, std::ostream* out) { *out << row->name; }

Tensor sample_of(const Input& input, const Shape& shape, DType dtype) {
  return sample(shape, input.dtype.value_or(dtype), input.range);
}

Tensors samples(const Case& row, DType dtype) {
  Tensors inputs;
  for (const Input& input : row.inputs) inputs.push_back(sample_of(input, input.shape, dtype));
  return inputs;
}

Tensors with_special_values(const Case& row, DType dtype) {
  const Tensor special = special_values(dtype);
  Tensors inputs = samples(row, dtype);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (row.inputs[i].dtype) continue;
    if (row.is_elementwise) {
      slice(slice(inputs[i], 0, 0, 16), 1, 0, 16).assign(i == 1 ? expand_dims(special, 1) : special);
    } else if (i == 0) {
      const int64_t gap = inputs[i].size() / 3;
      slice(flatten(inputs[i]), 0, 1, 3 * gap, gap).assign(slice(special, 0, -3, {}));
    }
  }
  return inputs;
}

bool takes_special_values(const Case& row, DType dtype) {
  return !row.calls_library && dtype != c64 && dtype != boolean;
}

}  // namespace snug::test
