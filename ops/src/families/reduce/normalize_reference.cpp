#include "reduce/normalize_reference.h"

#include <Eigen/Core>

#include "core/host_convert.h"

namespace snug::reference {
namespace {

using Row = Eigen::ArrayXd;

void* row_address(const Tensor& t, int64_t row) {
  int64_t offset = 0;
  for (int64_t axis = t.ndim() - 1; axis-- > 0; row /= t.shape(axis))
    offset += row % t.shape(axis) * t.strides()[axis];
  return static_cast<std::byte*>(t.data()) + offset * itemsize(t.dtype());
}

/// `function` gets the rows of the first `count` inputs. The others are constants of the loop's own formula.
void for_each_row(const Operands& host, size_t count, Row (*function)(const std::vector<Row>&)) {
  const Tensor& output = host.outputs[0];
  const int64_t length = output.shape(-1);
  std::vector<Row> rows(count, Row(length));
  for (int64_t row = 0; row < output.size() / length; ++row) {
    for (size_t i = 0; i < rows.size(); ++i) {
      const Tensor& t = host.inputs[i];
      detail::load_elements(row_address(t, row), t.dtype(), t.strides().back(), length, rows[i].data());
    }
    detail::store_elements(function(rows).data(), length, row_address(output, row), output.dtype(),
                           output.strides().back());
  }
}

// Eigen's own exp clamps its argument, so that minus infinity would not give 0.
Row exact_exp(const Row& x) {
  return x.unaryExpr([](double value) { return std::exp(value); });
}

Row log_probabilities(const Row& x) {
  Eigen::Index largest = 0;
  const Row shifted = x - x.maxCoeff(&largest);
  Row powers = exact_exp(shifted);
  powers[largest] -= 1;
  return shifted - std::log1p(powers.sum());
}

/// A long double has room for the square of any double.
using LongRow = Eigen::Array<long double, Eigen::Dynamic, 1>;

Row over_root_mean_square(const LongRow& x, double eps) {
  return (x / std::sqrt(x.square().mean() + eps)).cast<double>();
}

}  // namespace

void softmax(const Operands& host) {
  for_each_row(host, 1, [](const std::vector<Row>& in) { return exact_exp(log_probabilities(in[0])); });
}

void log_softmax(const Operands& host) {
  for_each_row(host, 1, [](const std::vector<Row>& in) { return log_probabilities(in[0]); });
}

void layer_norm(const Operands& host) {
  for_each_row(host, 4, [](const std::vector<Row>& in) -> Row {
    const LongRow x = in[0].cast<long double>();
    return over_root_mean_square(x - x.mean(), in[3][0]) * in[1] + in[2];
  });
}

void rms_norm(const Operands& host) {
  for_each_row(host, 3, [](const std::vector<Row>& in) -> Row {
    return over_root_mean_square(in[0].cast<long double>(), in[2][0]) * in[1];
  });
}

}  // namespace snug::reference
