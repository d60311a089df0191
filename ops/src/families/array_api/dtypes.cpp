#include <snug/array_api.h>

#include <cmath>
#include <numeric>

namespace snug::array_api {

Tensor astype(const Arg& x, DType dtype, bool copy) {
  return copy && x.dtype() == dtype ? clone(x) : x.to(dtype);
}

DType result_type(const std::vector<DType>& dtypes) {
  if (dtypes.empty()) throw TypeError("result_type: it needs a dtype");
  return std::accumulate(dtypes.begin(), dtypes.end(), boolean, promote);
}

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == boolean;
  if (kind == "signed integer") return is_integer(dtype) && iinfo(dtype).min < 0;
  if (kind == "unsigned integer") return is_integer(dtype) && iinfo(dtype).min == 0;
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_floating(dtype);
  if (kind == "complex floating") return kind_of(dtype) == DTypeKind::complex;
  if (kind == "numeric") return dtype != boolean;
  throw TypeError(fmt::format("isdtype: {:?} is no kind of dtype", kind));
}

FloatInfo finfo(DType dtype) {
  if (!is_inexact(dtype)) throw TypeError(fmt::format("finfo: {} is not floating", dtype));
  if (dtype == c64) dtype = f32;
  const int64_t bits = 8 * itemsize(dtype);
  const double eps = epsilon(dtype);
  // All but the sign and the mantissa is the exponent.
  const int bias = (1 << (bits - 2 + std::ilogb(eps))) - 1;
  const double largest = std::ldexp(2 - eps, bias);
  return {bits, eps, largest, -largest, std::ldexp(1, 1 - bias), dtype};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) throw TypeError(fmt::format("iinfo: {} is not an integer", dtype));
  const int64_t bits = 8 * itemsize(dtype), largest = INT64_MAX >> (64 - bits);
  return dtype == u8 ? IntegerInfo{bits, UINT8_MAX, 0, dtype}
                     : IntegerInfo{bits, largest, -largest - 1, dtype};
}

}  // namespace snug::array_api
