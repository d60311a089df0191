#include "reference/cross_entropy.h"

#include <snug/views.h>

#include <cmath>

#include "core/host_convert.h"
#include "reference/matrix.h"

namespace snug::reference {
namespace {

/// One row of every operand.
class Row {
 public:
  Row(const Operands& host, int64_t index)
      : index_(index), logits_(load_matrix(of(host.inputs[0]))), label_(first_in(host.inputs[1]).integer()) {
    peak_ = logits_.maxCoeff();
    probabilities_ = logits_.unaryExpr([&](double logit) { return std::exp(logit - peak_); });
    total_ = probabilities_.sum();
    probabilities_ /= total_;
  }

  int64_t label() const { return label_; }
  double peak() const { return peak_; }
  double total() const { return total_; }
  /// A label outside the classes is ignored or reported elsewhere, and is taken to have a logit of 0.
  double loss() const { return std::log(total_) - ((has_class() ? logits_(0, label_) : 0) - peak_); }

  Matrix gradient() const {
    Matrix result = probabilities_;
    if (has_class()) result(0, label_) -= 1;
    return result;
  }

  /// This row of `t`, as a matrix.
  Tensor of(Tensor t) const {
    for (int64_t rest = index_; t.ndim() > 1;) {
      const int64_t size = t.shape(-2);
      t = select(t, -2, rest % size);
      rest /= size;
    }
    return expand_dims(t, 0);
  }

  Scalar first_in(const Tensor& t) const { return detail::load_scalar(of(t).data(), t.dtype()); }
  void put(const Tensor& t, double value) const { detail::store_scalar(of(t).data(), t.dtype(), value); }

 private:
  bool has_class() const { return label_ >= 0 && label_ < logits_.cols(); }

  int64_t index_;
  Matrix logits_;
  int64_t label_;
  Matrix probabilities_;
  double peak_ = 0;
  double total_ = 0;
};

int64_t row_count(const Operands& host) { return host.inputs[0].size() / host.inputs[0].shape(-1); }

}  // namespace

void cross_entropy(const Operands& host) {
  for (int64_t i = 0; i < row_count(host); ++i) {
    const Row row(host, i);
    const bool counts = row.label() != row.first_in(host.inputs[3]).integer();
    row.put(host.outputs[0], counts ? row.loss() * row.first_in(host.inputs[4]).real() : 0);
    row.put(host.outputs[1], row.peak());
    row.put(host.outputs[2], row.total());
  }
}

void row_loss(const Operands& host, int64_t classes, int64_t ignored) {
  const Operands unpadded{{slice(host.inputs[0], 1, 0, classes), host.inputs[1]}, {}};
  for (int64_t i = 0; i < row_count(host); ++i) {
    const Row row(unpadded, i);
    row.put(host.outputs[0], row.loss());
    if (host.outputs.size() == 1) continue;
    Matrix gradient = Matrix::Zero(1, host.outputs[1].shape(1));
    if (row.label() != ignored) gradient.leftCols(classes) = row.gradient();
    store_matrix(row.of(host.outputs[1]), gradient);
  }
}

}  // namespace snug::reference
