#include "reduce/scan_reference.h"

#include "core/host_convert.h"
#include "reference/host_address.h"
#include "reference/scalar_math.h"

namespace snug::reference {

void cumsum(const Tensor& in, const Tensor& out) {
  const int64_t length = in.shape(-1);
  detail::with_wide_type(out.dtype(), [&]<class Wide>(Wide) {
    std::vector<Wide> sums(length);
    for (int64_t line = 0; line * length < in.size(); ++line) {
      detail::load_elements(address_of(in, in.ndim() - 1, line), in.dtype(), in.strides().back(), length,
                            sums.data());
      for (int64_t i = 1; i < length; ++i) sums[i] = static_cast<Wide>(wrap(sums[i - 1]) + wrap(sums[i]));
      detail::store_elements(sums.data(), length, address_of(out, out.ndim() - 1, line), out.dtype(),
                             out.strides().back());
    }
  });
}

}  // namespace snug::reference
