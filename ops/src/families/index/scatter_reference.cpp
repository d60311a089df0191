#include "index/scatter_reference.h"

#include <map>

#include "backend/index_fault.h"
#include "core/host_convert.h"
#include "reference/host_address.h"
#include "reference/scalar_math.h"

namespace snug::reference {
namespace {

/// For each slice that is named, the positions of the indices that name it, in order.
std::map<int64_t, std::vector<int64_t>> positions_by_slice(const Tensor& indices, int64_t bound,
                                                           std::string_view op) {
  std::map<int64_t, std::vector<int64_t>> positions;
  for (int64_t position = 0; position < indices.size(); ++position) {
    const int64_t index =
        detail::load_scalar(address_of(indices, indices.ndim(), position), indices.dtype()).integer();
    if (index < -bound || index >= bound) detail::throw_index_error(op, index, bound);
    positions[index < 0 ? index + bound : index].push_back(position);
  }
  return positions;
}

template <class Wide>
std::vector<Wide> load_line(const Tensor& t, int64_t line) {
  std::vector<Wide> values(t.shape(-1));
  detail::load_elements(address_of(t, t.ndim() - 1, line), t.dtype(), t.strides().back(), t.shape(-1),
                        values.data());
  return values;
}

}  // namespace

void scatter(const Tensor& target, const Tensor& indices, const Tensor& values, bool adds,
             std::string_view op) {
  const int64_t lines = target.size() / target.shape(0) / target.shape(-1);
  const auto named = positions_by_slice(indices, target.shape(0), op);
  detail::with_wide_type(promote(target.dtype(), values.dtype()), [&]<class Wide>(Wide) {
    for (const auto& [slice, positions] : named) {
      for (int64_t line = 0; line < lines; ++line) {
        std::vector<Wide> result = load_line<Wide>(target, slice * lines + line);
        for (const int64_t position : positions) {
          const std::vector<Wide> given = load_line<Wide>(values, position * lines + line);
          for (size_t i = 0; i < given.size(); ++i) {
            result[i] = adds ? static_cast<Wide>(wrap(result[i]) + wrap(given[i])) : given[i];
          }
        }
        detail::store_elements(result.data(), target.shape(-1),
                               address_of(target, target.ndim() - 1, slice * lines + line), target.dtype(),
                               target.strides().back());
      }
    }
  });
}

}  // namespace snug::reference
