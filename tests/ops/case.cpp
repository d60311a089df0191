// What follows from a row of cases.cpp: its inputs and its tolerance.

#include <snug/snug.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/cases.h"

namespace snug::test {
namespace {

double largest_of(DType dtype) {
  return dtype == f64 ? DBL_MAX : dtype == f32 ? FLT_MAX : dtype == f16 ? 65504 : 0x1.fep127;
}

Tensor special_values(DType dtype) {
  if (!is_floating(dtype)) {
    const int64_t top = dtype == i64 ? INT64_MAX : dtype == i32 ? INT32_MAX : INT8_MAX;
    return from_vector<int64_t>({0, 1, -1, 2, -2, 7, -7, 8, 31, 32, 63, 64, top, top - 1, -top, -top - 1},
                                {16})
        .to(dtype);
  }
  const double top = largest_of(dtype);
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

bool is_differentiable(const Case& row) {
  return row.has_gradient && std::ranges::count(row.dtypes, f64) == 1 &&
         row.op(samples(row, f64)).dtype() == f64;
}

std::vector<std::pair<std::string, Tensors>> hard_points(const Case& row, DType dtype) {
  if (row.is_elementwise) {
    const Tensors special = with_special_values(row, dtype);
    Tensors negated = special;
    negated[0] = -special[0];
    return {{"special", special}, {"negated", negated}};
  }
  std::vector<std::pair<std::string, Tensors>> points;
  const auto add = [&](const char* name, const std::function<double(double value, size_t position)>& change) {
    Tensors inputs = samples(row, dtype);
    std::vector<double> values = inputs[0].to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) values[i] = change(values[i], i);
    inputs[0] = tensor_of(values, inputs[0].shape(), dtype);
    points.emplace_back(name, std::move(inputs));
  };
  add("zeros", [](double value, size_t i) { return i % 7 == 0 ? 0 : value; });
  add("ties", [](double value, size_t) { return std::round(value); });
  if (row.calls_library) return points;
  // Nothing is left of the values beside it.
  add("offset", [&](double, size_t) { return -16 / epsilon(dtype); });
  add("masked", [](double value, size_t i) { return i % 67 == 66 ? -INFINITY : value; });
  add("infinite", [](double value, size_t i) { return i == 1 ? INFINITY : value; });
  if (row.takes_huge_values)
    add("huge", [&](double value, size_t i) { return i == 1 ? largest_of(dtype) / 8 : value; });
  add("tiny", [&](double value, size_t) { return value * 16 / largest_of(dtype); });
  return points;
}

Tensors variables_of(const Case& row, const Tensors& inputs) {
  Tensors variables;
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (!row.inputs[i].dtype) variables.push_back(inputs[i]);
  }
  return variables;
}

Tensors with_weights_and_directions(const Case& row, Tensors inputs) {
  const Tensor result = row.op(inputs);
  const Tensors variables = variables_of(row, inputs);
  inputs.push_back(sample(result.shape(), result.dtype()));
  for (const Tensor& x : variables) inputs.push_back(sample(x.shape(), x.dtype()));
  return inputs;
}

Tensors derivatives(const Case& row, const Tensors& inputs_weights_and_directions) {
  const auto weights = inputs_weights_and_directions.begin() + std::ssize(row.inputs);
  const Tensors inputs(inputs_weights_and_directions.begin(), weights);
  const Tensors variables = variables_of(row, inputs);
  const auto first = [&] {
    return value_and_grad([&] { return sum(row.op(inputs) * *weights); }, variables).grads;
  };
  Tensors results = first();
  for (int i = 0; row.has_second_gradient && i < std::ssize(variables); ++i) {
    const Tensors second = value_and_grad([&] { return sum(first()[i] * weights[1 + i]); }, variables).grads;
    results.insert(results.end(), second.begin(), second.end());
  }
  return results;
}

Tolerance tolerance_of_derivative(const Case& row, const Tensor& expected) {
  // Its terms are products of weights and directions of size 1, or are as large as its largest element.
  double scale = 1;
  for (const double value : expected.to_vector<double>()) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  // It passes through the op twice, and the values in between are rounded to the dtype.
  const DType dtype = expected.dtype();
  return {2 * (row.tolerance_in(dtype).roundings + epsilon(dtype) / epsilon(compute_dtype(dtype))), scale};
}

}  // namespace snug::test
