#include "index/sort_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/host_convert.h"
#include "reference/host_address.h"

namespace snug::reference {
namespace {

template <class Wide>
void argsort_as(const Tensor& in, const Tensor& indices, bool descending) {
  const int64_t length = in.shape(-1);
  std::vector<Wide> values(length);
  std::vector<int64_t> order(length);
  const auto is_below = [&](int64_t a, int64_t b) {
    return values[a] < values[b] || (std::isnan(values[b]) && !std::isnan(values[a]));
  };
  for (int64_t line = 0; line * length < in.size(); ++line) {
    detail::load_elements(address_of(in, in.ndim() - 1, line), in.dtype(), in.strides().back(), length,
                          values.data());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return descending ? is_below(b, a) : is_below(a, b); });
    detail::store_elements(order.data(), indices.shape(-1), address_of(indices, in.ndim() - 1, line), i64,
                           indices.strides().back());
  }
}

}  // namespace

void argsort(const Tensor& in, const Tensor& indices, bool descending) {
  (is_floating(in.dtype()) ? argsort_as<double> : argsort_as<int64_t>)(in, indices, descending);
}

}  // namespace snug::reference
