#include "reduce/reference.h"

#include <Eigen/Core>

#include "reference/host_address.h"
#include "reference/scalar_math.h"

namespace snug::reference {
namespace {

using Row = Eigen::ArrayXd;

/// `function` gets the rows of the first `count` inputs. The others are constants of the loop's own formula.
void for_each_row(const Operands& host, size_t count, Row (*function)(const std::vector<Row>&)) {
  const Tensor& output = host.outputs[0];
  std::vector<Row> rows(count, Row(output.shape(-1)));
  for (int64_t line = 0; line < line_count(output); ++line) {
    for (size_t i = 0; i < count; ++i) load_line(host.inputs[i], line, rows[i].data());
    store_line(output, line, function(rows).data());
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

void scan_lines(const Tensor& in, const Tensor& out, auto combine) {
  detail::with_wide_type(out.dtype(), [&]<class Wide>(Wide) {
    std::vector<Wide> values(in.shape(-1));
    for (int64_t line = 0; line < line_count(in); ++line) {
      load_line(in, line, values.data());
      for (size_t i = 1; i < values.size(); ++i)
        values[i] = static_cast<Wide>(combine(wrap(values[i - 1]), wrap(values[i])));
      store_line(out, line, values.data());
    }
  });
}

}  // namespace

void cumsum(const Tensor& in, const Tensor& out) { scan_lines(in, out, std::plus()); }
void cumprod(const Tensor& in, const Tensor& out) { scan_lines(in, out, std::multiplies()); }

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
