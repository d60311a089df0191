#include "verify/host_copy.h"

#include <snug/views.h>

#include "core/storage.h"
#include "core/transfer.h"

namespace snug::detail {

Tensor host_copy(const Tensor& t) {
  if (!t.storage()->is_addressed()) return t;
  if (t.size() == 0) return empty(t.shape(), t.dtype(), Device::cpu());
  const Tensor distinct = unbroadcast(t);
  const int64_t first = t.layout().lowest();
  const int64_t span = t.layout().span();
  if (span / 2 > std::max<int64_t>(distinct.size(), 1 << 20)) {
    return broadcast_to(clone(distinct).to(Device::cpu()), t.shape());
  }
  // A plain copy of the bytes relies on none of the kernels that are being checked.
  const Tensor bytes = empty({span}, t.dtype(), Device::cpu());
  transfer(bytes, t.with_layout({{span}, {1}, first}));
  return bytes.with_layout({t.shape(), t.strides(), t.layout().offset - first});
}

std::vector<double> numbers(const Tensor& t) {
  if (t.dtype() != c64) return t.to_vector<double>();
  std::vector<double> parts;
  for (const std::complex<float> value : t.to_vector<std::complex<float>>())
    parts.insert(parts.end(), {value.real(), value.imag()});
  return parts;
}

}  // namespace snug::detail
