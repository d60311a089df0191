#include "loss/reference.h"

#include <snug/views.h>

#include <cmath>
#include <limits>
#include <utility>

#include "reference/host_address.h"
#include "reference/matrix.h"

namespace snug::reference {
namespace {

/// One row of every operand.
class Row {
 public:
  Row(const Operands& host, int64_t index)
      : index_(index), logits_(1, host.inputs[0].shape(-1)), label_(first_in(host.inputs[1]).integer()) {
    load_line(host.inputs[0], index, logits_.data());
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

  Scalar first_in(const Tensor& t) const { return detail::load_scalar(start_in(t), t.dtype()); }
  void put(const Tensor& t, double value) const { detail::store_scalar(start_in(t), t.dtype(), value); }

 private:
  void* start_in(const Tensor& t) const { return address_of(t, t.ndim() - 1, index_); }
  bool has_class() const { return label_ >= 0 && label_ < logits_.cols(); }

  int64_t index_;
  Matrix logits_;
  int64_t label_;
  Matrix powers_;
  double own_ = 0;
  double peak_ = 0;
  double total_ = 0;
};

}  // namespace

void cross_entropy(const Operands& host) {
  for (int64_t i = 0; i < line_count(host.inputs[0]); ++i) {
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
  for (int64_t i = 0; i < line_count(host.inputs[0]); ++i) {
    const Row row(unpadded, i);
    row.put(host.outputs[0], row.counts(ignored) ? row.loss() : 0);
    if (host.outputs.size() == 1) continue;
    Matrix gradient = Matrix::Zero(1, host.outputs[1].shape(1));
    if (row.counts(ignored)) gradient.leftCols(classes) = row.gradient() * gradient_scale;
    store_line(host.outputs[1], i, gradient.data());
  }
}

}  // namespace snug::reference
