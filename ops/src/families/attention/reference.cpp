#include "attention/reference.h"

#include <snug/views.h>

#include <cmath>
#include <limits>

#include "reference/matrix.h"

namespace snug::reference {
namespace {

using attend::Problem;

constexpr double hidden = -std::numeric_limits<double>::infinity();
/// Queries are taken so many at a time, so that the reference does not hold all the scores either.
constexpr int64_t band_height = 128;

Tensor head_of(const Tensor& t, int64_t batch, int64_t head) { return select(select(t, 0, batch), 0, head); }

/// Some consecutive queries of one head.
struct Band {
  int64_t batch, head, first;

  Tensor of(const Tensor& t) const { return slice(head_of(t, batch, head), 0, first, first + band_height); }
};

struct Softmax {
  Matrix weights;
  Matrix log_sum_exps;
};

Matrix scores_of(const Problem& p, const Band& band, const Matrix& k) {
  Matrix scores = p.scale * product(load_matrix(band.of(p.q)), k.transpose());
  const Matrix mask = p.mask.defined() ? load_matrix(band.of(p.mask)) : Matrix();
  const bool is_boolean = p.mask.defined() && p.mask.dtype() == boolean;
  if (p.mask.defined() && !is_boolean) {
    scores += mask;
    // The sum is rounded as a model's is, so that a query attends evenly to keys that are all at -1e9.
    if (p.dtype() != f64) scores = scores.cast<float>().cast<double>();
  }
  for (int64_t i = 0; i < scores.rows(); ++i) {
    const int64_t later_queries = p.queries() - 1 - (band.first + i);
    for (int64_t j = 0; j < scores.cols(); ++j) {
      const int64_t later_keys = p.keys() - 1 - j;
      if ((p.causal && later_keys < later_queries) || (is_boolean && mask(i, j) == 0)) scores(i, j) = hidden;
    }
  }
  return scores;
}

Softmax softmax_of(const Matrix& scores) {
  Softmax result{Matrix::Zero(scores.rows(), scores.cols()), Matrix::Zero(scores.rows(), 1)};
  for (int64_t i = 0; i < scores.rows(); ++i) {
    if ((scores.row(i).array() == hidden).all()) continue;
    const double peak = scores.row(i).maxCoeff();
    result.weights.row(i) = scores.row(i).unaryExpr([&](double score) { return std::exp(score - peak); });
    const double total = result.weights.row(i).sum();
    result.weights.row(i) /= total;
    result.log_sum_exps(i, 0) = peak + std::log(total);
  }
  return result;
}

/// All the work for one head of keys and values.
void attend_to(const Problem& p, int64_t batch, int64_t key_head) {
  const Matrix k = load_matrix(head_of(p.k, batch, key_head));
  const Matrix v = load_matrix(head_of(p.v, batch, key_head));
  Matrix d_k = Matrix::Zero(k.rows(), k.cols());
  Matrix d_v = Matrix::Zero(v.rows(), v.cols());

  const int64_t group = p.heads() / p.key_heads();
  for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
    for (Band band{batch, head, 0}; band.first < p.queries(); band.first += band_height) {
      const auto [weights, log_sum_exps] = softmax_of(scores_of(p, band, k));
      if (p.pass == attend::Pass::forward) {
        store_matrix(band.of(p.out), product(weights, v));
        store_matrix(band.of(p.log_sum_exp), log_sum_exps);
        continue;
      }
      const Matrix d_out = load_matrix(band.of(p.d_out));
      Matrix d_scores = weights.cwiseProduct(product(d_out, v.transpose()));
      // `out` is an input of this pass, and is taken as it was rounded.
      const Matrix along_out = d_out.cwiseProduct(load_matrix(band.of(p.out)));
      for (int64_t i = 0; i < d_scores.rows(); ++i)
        d_scores.row(i) -= along_out.row(i).sum() * weights.row(i);
      if (p.d_mask.defined()) store_matrix(band.of(p.d_mask), d_scores);
      store_matrix(band.of(p.d_q), p.scale * product(d_scores, k));
      d_k += p.scale * product(d_scores.transpose(), load_matrix(band.of(p.q)));
      d_v += product(weights.transpose(), d_out);
    }
  }
  if (p.pass == attend::Pass::backward) {
    store_matrix(head_of(p.d_k, batch, key_head), d_k);
    store_matrix(head_of(p.d_v, batch, key_head), d_v);
  }
}

}  // namespace

void attention(const Problem& host) {
  for (int64_t batch = 0; batch < host.batch(); ++batch) {
    for (int64_t head = 0; head < host.key_heads(); ++head) attend_to(host, batch, head);
  }
}

}  // namespace snug::reference
