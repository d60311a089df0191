#include "attention/cached_reference.h"

#include <snug/views.h>

#include <complex>

#include "attention/reference.h"
#include "backend/index_fault.h"
#include "reference/matrix.h"
#include "scratch.h"

namespace snug::reference {
namespace {

/// Copies one sequence, whose rows are at the positions from `first` on, and turns them if there are
/// `frequencies`.
void copy_turned(const Tensor& to, const Tensor& from, const Tensor& frequencies, int64_t first) {
  const Matrix rates = frequencies.defined() ? load_matrix(frequencies) : Matrix();
  for (int64_t head = 0; head < from.shape(1); ++head) {
    Matrix rows = load_matrix(select(select(from, 0, 0), 0, head));
    for (int64_t row = 0; row < rows.rows(); ++row) {
      for (int64_t i = 0; i < rates.size(); ++i) {
        // The angle is rounded as the frequencies are, which is what models are trained with.
        const double exact = static_cast<double>(first + row) * rates(0, i);
        const double angle = frequencies.dtype() == f32 ? static_cast<float>(exact) : exact;
        const auto pair = std::complex(rows(row, i), rows(row, i + rates.size())) * std::polar(1.0, angle);
        rows(row, i) = pair.real();
        rows(row, i + rates.size()) = pair.imag();
      }
    }
    store_matrix(select(select(to, 0, 0), 0, head), rows);
  }
}

}  // namespace

void cached_attention(const attend::CachedProblem& host) {
  const auto position = [&](int64_t batch) {
    return *static_cast<const int64_t*>(select(host.position, 0, batch).data());
  };
  for (int64_t batch = 0; batch < host.batch(); ++batch) {
    const int64_t first = position(batch);
    for (const int64_t token : {int64_t{0}, host.tokens() - 1}) {
      if (first + token < 0 || first + token >= host.capacity())
        detail::throw_index_error("cached_attention", first + token, host.capacity());
    }
  }

  for (int64_t batch = 0; batch < host.batch(); ++batch) {
    const int64_t first = position(batch);
    const auto own = [&](const Tensor& t) { return slice(t, 0, batch, batch + 1); };
    const Tensor keys = slice(own(host.keys), 2, 0, first + host.tokens());
    const Tensor values = slice(own(host.values), 2, 0, first + host.tokens());
    const Tensor q = detail::host_scratch(own(host.q).shape(), host.dtype());
    copy_turned(q, own(host.q), host.frequencies, first);
    copy_turned(slice(keys, 2, first, {}), own(host.k), host.frequencies, first);
    copy_turned(slice(values, 2, first, {}), own(host.v), {}, first);
    const Tensor log_sum_exp = detail::host_scratch({1, host.heads(), host.tokens(), 1}, f64);
    attention({{.causal = true, .scale = host.scale}, {{q, keys, values}, {own(host.out), log_sum_exp}}});
  }
}

}  // namespace snug::reference
