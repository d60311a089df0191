#include "reference/matrix.h"

#include "core/host_convert.h"

namespace snug::reference {
namespace {

/// Calls `visit(address, position)` for the first element of each run along the last axis.
template <class Visit>
void for_each_run(const Tensor& t, Visit visit) {
  for (int64_t position = 0; position < t.size(); position += t.shape(-1)) {
    int64_t offset = 0;
    for (int64_t axis = t.ndim() - 1, rest = position; axis >= 0; rest /= t.shape(axis--)) {
      offset += rest % t.shape(axis) * t.strides()[axis];
    }
    visit(static_cast<std::byte*>(t.data()) + offset * itemsize(t.dtype()), position);
  }
}

}  // namespace

Matrix load_matrix(const Tensor& t) {
  Matrix values(t.shape(0), element_count({t.shape().begin() + 1, t.shape().end()}));
  for_each_run(t, [&](const void* run, int64_t position) {
    detail::load_elements(run, t.dtype(), t.strides().back(), t.shape(-1), values.data() + position);
  });
  return values;
}

void store_matrix(const Tensor& t, const Matrix& values) {
  for_each_run(t, [&](void* run, int64_t position) {
    detail::store_elements(values.data() + position, t.shape(-1), run, t.dtype(), t.strides().back());
  });
}

Matrix product(const Matrix& a, const Matrix& b) { return a * b; }

}  // namespace snug::reference
