// Every elementwise op: its name, its device expression, its reference and its gradients. The helpers that
// the device expressions call are in codegen/kernels/math.cuh.

#include "pointwise/table.h"

#include <snug/pointwise.h>

#include <numbers>
#include <unordered_map>

#include "pointwise/user_rows.h"
#include "reference/scalar_math.h"

namespace snug::pointwise {
namespace {

namespace host = reference;
using Complex = std::complex<double>;
using P = const Point&;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

template <class T, class Function>
HostFunction<T> on(Function /*function*/) {
  return [](const std::array<const T*, 3>& x, T* result, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        result[i] = static_cast<T>(Function{}(x[0][i]));
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        result[i] = static_cast<T>(Function{}(x[0][i], x[1][i]));
      } else {
        result[i] = static_cast<T>(Function{}(x[0][i], x[1][i], x[2][i]));
      }
    }
  };
}

Reference reals(auto f) { return {.real = on<double>(f)}; }
Reference integers(auto f) { return {.integer = on<int64_t>(f)}; }
Reference complexes(auto f) { return {.complex = on<Complex>(f)}; }
Reference ordered(auto f) { return {on<double>(f), on<int64_t>(f)}; }
Reference inexact(auto f) { return {.real = on<double>(f), .complex = on<Complex>(f)}; }
Reference numbers(auto f) { return {on<double>(f), on<int64_t>(f), on<Complex>(f)}; }

// The costs of an op that takes the special function unit or a division, and of one that takes a long
// routine.
constexpr int dear = 10;
constexpr int very_dear = 40;

/// Half of the gradient goes to each side of a tie.
Tensor if_wins(const Tensor& wins, P p) { return where(wins, p.g, where(p.a == p.b, p.g * 0.5, 0)); }

// The table reads best with a row on a few lines, which the formatter would spread out.
// clang-format off
std::vector<Row> make_rows() { return {
  {"add", "wrap(a) + wrap(b)", numbers([](auto a, auto b) { return host::wrap(a) + host::wrap(b); }),
   {[](P p) { return p.g; }, [](P p) { return p.g; }}},
  {"subtract", "wrap(a) - wrap(b)", numbers([](auto a, auto b) { return host::wrap(a) - host::wrap(b); }),
   {[](P p) { return p.g; }, [](P p) { return -p.g; }}},
  {"multiply", "wrap(a) * wrap(b)", numbers([](auto a, auto b) { return host::wrap(a) * host::wrap(b); }),
   {[](P p) { return p.g * conj(p.b); }, [](P p) { return p.g * conj(p.a); }}},
  {"divide", "a / b", inexact([](auto a, auto b) { return a / b; }),
   {[](P p) { return p.g / conj(p.b); }, [](P p) { return -p.g * conj(p.a / p.b / p.b); }}, 6},
  {"negative", "-wrap(a)", numbers([](auto a) { return -host::wrap(a); }),
   {[](P p) { return -p.g; }}},
  {"square", "wrap(a) * wrap(a)", numbers([](auto a) { return host::wrap(a) * host::wrap(a); }),
   {[](P p) { return p.g * conj(p.a * 2); }}},
  {"floor_divide", "floor_divide(a, b)", ordered([](auto a, auto b) { return host::floor_divide(a, b); }), {}, very_dear},
  {"remainder", "floor_remainder(a, b)", ordered([](auto a, auto b) { return host::floor_remainder(a, b); }),
   {[](P p) { return p.g; }, [](P p) { return -p.g * floor_divide(p.a, p.b); }}, very_dear},
  {"pow", "power(a, b)", ordered([](auto a, auto b) { return host::power(a, b); }),
   {[](P p) { return where(p.b == 0, 0, p.g * p.b * pow(p.a, p.b - 1)); },
    [](P p) { return where(p.a == 0, 0, p.g * pow(p.a, p.b) * log(p.a)); }}, very_dear},
  {"atan2", "atan2(a, b)", reals([](double a, double b) { return std::atan2(a, b); }),
   {[](P p) { return p.g * p.b / (square(p.a) + square(p.b)); },
    [](P p) { return -p.g * p.a / (square(p.a) + square(p.b)); }}, very_dear},
  {"maximum", "a > b || a != a ? a : b", ordered([](auto a, auto b) { return std::isnan(a) ? a : std::max(b, a); }),
   {[](P p) { return if_wins(p.a > p.b, p); }, [](P p) { return if_wins(p.b > p.a, p); }}},
  {"minimum", "a < b || a != a ? a : b", ordered([](auto a, auto b) { return std::isnan(a) ? a : std::min(b, a); }),
   {[](P p) { return if_wins(p.a < p.b, p); }, [](P p) { return if_wins(p.b < p.a, p); }}},
  {"where", "cast<boolean>(a) ? b : c", numbers([](auto a, auto b, auto c) { return a == decltype(a){} ? c : b; }),
   {nullptr, [](P p) { return where(p.a, p.g, 0); }, [](P p) { return where(p.a, 0, p.g); }}},

  {"equal", "a == b", numbers([](auto a, auto b) { return a == b; }), {}, 1, Result::logical},
  {"not_equal", "!(a == b)", numbers([](auto a, auto b) { return a != b; }), {}, 1, Result::logical},
  {"less", "a < b", ordered([](auto a, auto b) { return a < b; }), {}, 1, Result::logical},
  {"less_equal", "a <= b", ordered([](auto a, auto b) { return a <= b; }), {}, 1, Result::logical},
  {"greater", "a > b", ordered([](auto a, auto b) { return a > b; }), {}, 1, Result::logical},
  {"greater_equal", "a >= b", ordered([](auto a, auto b) { return a >= b; }), {}, 1, Result::logical},
  {"isnan", "a != a", reals([](double a) { return std::isnan(a); }), {}, 1, Result::logical},
  {"isinf", "fabs(a) == highest<T>()", reals([](double a) { return std::isinf(a); }), {}, 1, Result::logical},
  {"isfinite", "fabs(a) < highest<T>()", reals([](double a) { return std::isfinite(a); }), {}, 1, Result::logical},

  {"bitwise_and", "a & b", integers([](int64_t a, int64_t b) { return a & b; })},
  {"bitwise_or", "a | b", integers([](int64_t a, int64_t b) { return a | b; })},
  {"bitwise_xor", "a ^ b", integers([](int64_t a, int64_t b) { return a ^ b; })},
  {"bitwise_invert", "~a", integers([](int64_t a) { return ~a; })},
  {"left_shift", "wrap(b) < 8 * sizeof(T) ? wrap(a) << b : 0",
   integers([](int64_t a, int64_t b) { return b < 0 || b > 63 ? 0 : host::wrap(a) << b; })},
  {"right_shift", "a >> (wrap(b) < 8 * sizeof(T) ? b : 8 * sizeof(T) - 1)",
   integers([](int64_t a, int64_t b) { return a >> (b < 0 || b > 63 ? 63 : b); })},

  {"abs", "magnitude(a)", numbers([](auto a) { return host::magnitude(a); }),
   {[](P p) { return p.g * (is_floating(p.a.dtype()) ? sign(p.a) : where(p.y == 0, 0, p.a / p.y)); }}, 1, Result::real},
  {"sign", "a != a ? a : T(int(a > 0) - int(a < 0))",
   ordered([](auto a) { return std::isnan(a) ? a : a > 0 ? 1 : a < 0 ? -1 : 0; })},
  {"floor", "floor(a)", reals([](double a) { return std::floor(a); })},
  {"ceil", "ceil(a)", reals([](double a) { return std::ceil(a); })},
  {"trunc", "trunc(a)", reals([](double a) { return std::trunc(a); })},
  {"round", "rint(a)", reals([](double a) { return std::nearbyint(a); })},

  {"reciprocal", "cast<T>(1) / a", inexact([](auto a) { return 1.0 / a; }),
   {[](P p) { return -p.g * conj(square(p.y)); }}, 6},
  {"sqrt", "sqrt(a)", reals([](double a) { return std::sqrt(a); }),
   {[](P p) { return p.g / (p.y * 2); }}, dear},
  {"rsqrt", "rsqrt(a)", reals([](double a) { return 1 / std::sqrt(a); }),
   {[](P p) { return p.g * square(p.y) * p.y * -0.5; }}, dear},
  {"exp", "exp(a)", inexact([](auto a) { return std::exp(a); }),
   {[](P p) { return p.g * conj(p.y); }}, dear},
  {"expm1", "expm1(a)", reals([](double a) { return std::expm1(a); }),
   {[](P p) { return p.g * (p.y + 1); }}, very_dear},
  {"log", "log(a)", reals([](double a) { return std::log(a); }),
   {[](P p) { return p.g / p.a; }}, very_dear},
  {"log1p", "log1p(a)", reals([](double a) { return std::log1p(a); }),
   {[](P p) { return p.g / (p.a + 1); }}, very_dear},
  {"log2", "log2(a)", reals([](double a) { return std::log2(a); }),
   {[](P p) { return p.g / (p.a * std::numbers::ln2); }}, very_dear},
  {"log10", "log10(a)", reals([](double a) { return std::log10(a); }),
   {[](P p) { return p.g / (p.a * std::numbers::ln10); }}, very_dear},
  {"sin", "sin(a)", reals([](double a) { return std::sin(a); }),
   {[](P p) { return p.g * cos(p.a); }}, very_dear},
  {"cos", "cos(a)", reals([](double a) { return std::cos(a); }),
   {[](P p) { return -p.g * sin(p.a); }}, very_dear},
  {"tan", "tan(a)", reals([](double a) { return std::tan(a); }),
   {[](P p) { return p.g * (square(p.y) + 1); }}, very_dear},
  {"asin", "asin(a)", reals([](double a) { return std::asin(a); }),
   {[](P p) { return p.g * rsqrt(1 - square(p.a)); }}, very_dear},
  {"acos", "acos(a)", reals([](double a) { return std::acos(a); }),
   {[](P p) { return -p.g * rsqrt(1 - square(p.a)); }}, very_dear},
  {"atan", "atan(a)", reals([](double a) { return std::atan(a); }),
   {[](P p) { return p.g / (square(p.a) + 1); }}, very_dear},
  {"sinh", "sinh(a)", reals([](double a) { return std::sinh(a); }),
   {[](P p) { return p.g * cosh(p.a); }}, very_dear},
  {"cosh", "cosh(a)", reals([](double a) { return std::cosh(a); }),
   {[](P p) { return p.g * sinh(p.a); }}, very_dear},
  {"tanh", "tanh(a)", reals([](double a) { return std::tanh(a); }),
   {[](P p) { return p.g * (1 - square(p.y)); }}, very_dear},
  {"erf", "erf(a)", reals([](double a) { return std::erf(a); }),
   {[](P p) { return p.g * exp(-square(p.a)) * (2 * inv_sqrtpi); }}, very_dear},

  // The gradient reads the result, which the next layer keeps anyway, so that the input can be dropped.
  {"relu", "a < 0 ? T(0) : a", ordered([](auto a) { return std::max(a, decltype(a){}); }),
   {[](P p) { return where(p.y > 0, p.g, 0); }}},
  {"leaky_relu", "a < 0 ? a * b : a", reals([](double a, double b) { return a >= 0 ? a : b * a; }),
   {[](P p) { return where(p.a > 0, p.g, p.g * p.b); }}},
  {"sigmoid", "over_one_plus_exp(T(1), -a)", reals([](double a) { return 1 / (1 + std::exp(-a)); }),
   {[](P p) { return p.g * p.y * (1 - p.y); }}, dear},
  {"silu", "over_one_plus_exp(a, -a)", reals([](double a) { return a / (1 + std::exp(-a)); }),
   {[](P p) { const Tensor s = sigmoid(p.a); return p.g * s * (p.a * (1 - s) + 1); }}, dear},
  {"softplus", "(a < 0 ? T(0) : a) + log1p(exp(-fabs(a)))", reals([](double a) { return a > 40 ? a : std::log1p(std::exp(a)); }),
   {[](P p) { return p.g * sigmoid(p.a); }}, very_dear},
  {"gelu", "T(0.5) * a * erfc(a * T(-0.70710678118654752))", reals([](double a) { return a / 2 * std::erfc(-a / sqrt2); }),
   {[](P p) { return p.g * (erf(p.a * (1 / sqrt2)) * 0.5 + 0.5 + p.a * exp(square(p.a) * -0.5) * (inv_sqrtpi / sqrt2)); }}, very_dear},
  // (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential and does not cancel in the left tail.
  {"gelu_tanh", "over_one_plus_exp(a, a * (T(-1.5957691216057308) - T(0.07135481627260025) * a * a))",
   reals([](double a) { return a / 2 * (1 + std::tanh(sqrt2 * inv_sqrtpi * (a + 0.044715 * a * a * a))); }),
   {[](P p) {
     constexpr double k = 2 * sqrt2 * inv_sqrtpi;
     const Tensor s = sigmoid(p.a * (square(p.a) * (k * 0.044715) + k));
     return p.g * s * (p.a * (1 - s) * (square(p.a) * (3 * k * 0.044715) + k) + 1);
   }}, dear},

  {"complex", "c64{a.re, b.re}", complexes([](Complex a, Complex b) { return Complex(a.real(), b.real()); }),
   {[](P p) { return real(p.g); }, [](P p) { return imag(p.g); }}},
  {"imag", "a.im", complexes([](Complex a) { return a.imag(); }),
   {[](P p) { return complex(0, p.g); }}, 1, Result::real},
  {"conj", "conj(a)", complexes([](Complex a) { return std::conj(a); }),
   {[](P p) { return conj(p.g); }}},

  // For random numbers, on i64 only.
  {"philox", "philox(a, b, c)", integers([](int64_t a, int64_t b, int64_t c) { return host::philox(a, b, c); }), {}, very_dear},
  {"multiply_high", "__umul64hi(a, b)", integers([](int64_t a, int64_t b) { return host::multiply_high(a, b); }), {}, 4},
}; }
// clang-format on

}  // namespace

const Row* find_own_row(std::string_view name) {
  static const auto* const by_name = [] {
    auto* rows = new std::unordered_map<std::string_view, Row>;
    for (const Row& op : make_rows()) rows->emplace(op.name, op);
    return rows;
  }();
  const auto found = by_name->find(name);
  return found == by_name->end() ? nullptr : &found->second;
}

const Row& row(std::string_view name) {
  if (const Row* own = find_own_row(name)) return *own;
  if (const Row* added = find_user_row(name)) return *added;
  throw Error(fmt::format("there is no pointwise op '{}'", name));
}

}  // namespace snug::pointwise
