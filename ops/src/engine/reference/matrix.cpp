#include "reference/matrix.h"

#include "reference/host_address.h"

namespace snug::reference {

Matrix load_matrix(const Tensor& t) {
  Matrix values(t.shape(0), element_count({t.shape().begin() + 1, t.shape().end()}));
  for (int64_t line = 0; line < line_count(t); ++line) load_line(t, line, values.data() + line * t.shape(-1));
  return values;
}

void store_matrix(const Tensor& t, const Matrix& values) {
  for (int64_t line = 0; line < line_count(t); ++line)
    store_line(t, line, values.data() + line * t.shape(-1));
}

Matrix product(const Matrix& a, const Matrix& b) { return a * b; }

}  // namespace snug::reference
