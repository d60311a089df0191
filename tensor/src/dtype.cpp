#include <fmt/format.h>
#include <snug/dtype.h>
#include <snug/error.h>

#include <array>

namespace snug {
namespace {

struct Traits {
  std::string_view name;
  DTypeKind kind;
  int64_t size;
  double epsilon;
};

// In the order of DType.
constexpr std::array<Traits, 10> all_traits = {{
    {"f64", DTypeKind::floating, 8, 0x1p-52},
    {"f32", DTypeKind::floating, 4, 0x1p-23},
    {"f16", DTypeKind::floating, 2, 0x1p-10},
    {"bf16", DTypeKind::floating, 2, 0x1p-7},
    {"i64", DTypeKind::integer, 8, 0},
    {"i32", DTypeKind::integer, 4, 0},
    {"i8", DTypeKind::integer, 1, 0},
    {"u8", DTypeKind::integer, 1, 0},
    {"boolean", DTypeKind::logical, 1, 0},
    {"c64", DTypeKind::complex, 8, 0x1p-23},
}};

const Traits& traits(DType dtype) { return all_traits.at(static_cast<size_t>(dtype)); }

}  // namespace

DTypeKind kind_of(DType dtype) { return traits(dtype).kind; }
int64_t itemsize(DType dtype) { return traits(dtype).size; }
std::string_view dtype_name(DType dtype) { return traits(dtype).name; }
double epsilon(DType dtype) { return traits(dtype).epsilon; }

DType parse_dtype(std::string_view name) {
  std::string known;
  for (size_t i = 0; i < all_traits.size(); ++i) {
    if (all_traits[i].name == name) return static_cast<DType>(i);
    known += fmt::format(" {}", all_traits[i].name);
  }
  throw TypeError(fmt::format("'{}' is not a dtype; they are:{}", name, known));
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (itemsize(a) != itemsize(b)) return itemsize(a) > itemsize(b) ? a : b;
  return is_floating(a) ? f32 : i32;
}

DType Scalar::default_dtype() const {
  constexpr std::array by_kind = {boolean, i64, f32, c64};
  return by_kind.at(static_cast<size_t>(kind_));
}

}  // namespace snug
