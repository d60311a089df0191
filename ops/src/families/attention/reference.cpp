#include "attention/reference.h"

#include <snug/views.h>

#include <cmath>
#include <limits>

#include "reference/matrix.h"
#include "reference/scalar_math.h"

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

/// The scores before any mask.
Matrix capped_scores(const Problem& p, const Band& band, const Matrix& k) {
  const Matrix scores = p.scale * product(load_matrix(band.of(p.q)), k.transpose());
  return scores.unaryExpr([&](double x) { return p.softcap > 0 ? p.softcap * std::tanh(x / p.softcap) : x; });
}

/// What dropout multiplies each weight by. A call of Philox serves 2 queries and 4 keys of a square of 16.
Matrix dropout_factors(const Problem& p, const Band& band, int64_t rows) {
  Matrix factors = Matrix::Ones(rows, p.keys());
  if (p.dropout == 0) return factors;
  const int64_t seed = *static_cast<const int64_t*>(head_of(p.seeds, band.batch, band.head).data());
  for (int64_t query = band.first; query < band.first + rows; ++query) {
    for (int64_t key = 0; key < p.keys(); ++key) {
      const int64_t field = key / 16 * 32 + key % 8 / 2 * 8 + key % 16 / 8 * 4 + query % 16 / 8 * 2 + key % 2;
      const auto bits = philox_field<uint16_t>(seed, query / 16 * 8 + query % 8, field);
      factors(query - band.first, key) = bits < p.dropped() ? 0 : p.gain();
    }
  }
  return factors;
}

Matrix masked(Matrix scores, const Problem& p, const Band& band) {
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
      const Matrix capped = capped_scores(p, band, k);
      const auto [weights, log_sum_exps] = softmax_of(masked(capped, p, band));
      const Matrix kept = weights.cwiseProduct(dropout_factors(p, band, weights.rows()));
      if (p.pass == attend::Pass::forward) {
        store_matrix(band.of(p.out), product(kept, v));
        store_matrix(band.of(p.log_sum_exp), log_sum_exps);
        continue;
      }
      const Matrix d_out = load_matrix(band.of(p.d_out));
      Matrix d_scores = kept.cwiseProduct(product(d_out, v.transpose()));
      // `out` is an input of this pass, and is taken as it was rounded.
      const Matrix along_out = d_out.cwiseProduct(load_matrix(band.of(p.out)));
      for (int64_t i = 0; i < d_scores.rows(); ++i)
        d_scores.row(i) -= along_out.row(i).sum() * weights.row(i);
      if (p.d_mask.defined()) store_matrix(band.of(p.d_mask), d_scores);
      if (p.softcap > 0) d_scores.array() *= 1 - (capped.array() / p.softcap).square();
      store_matrix(band.of(p.d_q), p.scale * product(d_scores, k));
      d_k += p.scale * product(d_scores.transpose(), load_matrix(band.of(p.q)));
      d_v += product(kept.transpose(), d_out);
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
