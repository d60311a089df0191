#include "loss/reference.h"

#include <snug/views.h>

#include <cmath>
#include <limits>
#include <utility>

#include "core/host_convert.h"
#include "reference/matrix.h"

namespace snug::reference {
namespace {

/// One row of every operand.
class Row {
 public:
  Row(const Operands& host, int64_t index)
      : index_(index), logits_(load_matrix(of(host.inputs[0]))), label_(first_in(host.inputs[1]).integer()) {
    if (!has_class()) return;
    peak_ = logits_.maxCoeff();
    powers_ = logits_.unaryExpr([&](double logit) { return std::exp(logit - peak_); });
    total_ = powers_.sum();
    // At the label, the power less the total.
    own_ = std::exchange(powers_(0, label_), 0);
    powers_(0, label_) = -powers_.sum();
  }

  /// A label outside the classes is reported elsewhere. The rest is only for a row that counts.
  bool counts(int64_t ignored) const { return has_class() && label_ != ignored; }
  double peak() const { return peak_; }
  double total() const { return total_; }
  double loss() const {
    return own_ == 1 ? std::log1p(-powers_(0, label_)) : std::log(total_) - (logits_(0, label_) - peak_);
  }
  Matrix gradient() const { return powers_ / total_; }
  double gradient_at_label() const { return powers_(0, label_) / total_; }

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
  Matrix powers_;
  double own_ = 0;
  double peak_ = 0;
  double total_ = 0;
};

int64_t row_count(const Operands& host) { return host.inputs[0].size() / host.inputs[0].shape(-1); }

}  // namespace

void cross_entropy(const Operands& host) {
  for (int64_t i = 0; i < row_count(host); ++i) {
    const Row row(host, i);
    const bool counts = row.counts(row.first_in(host.inputs[3]).integer());
    const double share = row.first_in(host.inputs[4]).real();
    row.put(host.outputs[0], counts ? row.loss() * share : 0);
    row.put(host.outputs[1], counts ? row.peak() : std::numeric_limits<double>::infinity());
    row.put(host.outputs[2], counts ? share / row.total() : 0);
    row.put(host.outputs[3], counts ? row.gradient_at_label() * share : 0);
  }
}

void row_loss(const Operands& host, int64_t classes, int64_t ignored, double gradient_scale) {
  const Operands unpadded{{slice(host.inputs[0], 1, 0, classes), host.inputs[1]}, {}};
  for (int64_t i = 0; i < row_count(host); ++i) {
    const Row row(unpadded, i);
    row.put(host.outputs[0], row.counts(ignored) ? row.loss() : 0);
    if (host.outputs.size() == 1) continue;
    Matrix gradient = Matrix::Zero(1, host.outputs[1].shape(1));
    if (row.counts(ignored)) gradient.leftCols(classes) = row.gradient() * gradient_scale;
    store_matrix(row.of(host.outputs[1]), gradient);
  }
}

}  // namespace snug::reference
