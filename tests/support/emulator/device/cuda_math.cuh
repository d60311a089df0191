// CUDA's maths, from the C library. Fast approximations are exact here.
#pragma once

#define SNUG_UNARY(name)           \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
#define SNUG_BINARY(name)                 \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float x, float y) { return name##f(x, y); }
// What the C library lacks, computed in double.
#define SNUG_DERIVED(name, result)                                 \
  inline double name(double x) { return result; }                  \
  inline float name##f(float x) { return float(name(double(x))); } \
  inline float name(float x) { return name##f(x); }
#define SNUG_CLASSIFY(name)                                  \
  inline bool name(double x) { return __builtin_##name(x); } \
  inline bool name(float x) { return __builtin_##name(x); }
#define SNUG_BITS(name, To, From) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }

// clang-format off
SNUG_UNARY(exp) SNUG_UNARY(exp2) SNUG_UNARY(exp10) SNUG_UNARY(expm1) SNUG_UNARY(erf) SNUG_UNARY(erfc)
SNUG_UNARY(log) SNUG_UNARY(log2) SNUG_UNARY(log10) SNUG_UNARY(log1p) SNUG_UNARY(lgamma) SNUG_UNARY(tgamma)
SNUG_UNARY(sin) SNUG_UNARY(cos) SNUG_UNARY(tan) SNUG_UNARY(asin) SNUG_UNARY(acos) SNUG_UNARY(atan)
SNUG_UNARY(sinh) SNUG_UNARY(cosh) SNUG_UNARY(tanh) SNUG_UNARY(asinh) SNUG_UNARY(acosh) SNUG_UNARY(atanh)
SNUG_UNARY(sqrt) SNUG_UNARY(cbrt) SNUG_UNARY(fabs) SNUG_UNARY(floor) SNUG_UNARY(ceil) SNUG_UNARY(trunc)
SNUG_UNARY(round) SNUG_UNARY(rint) SNUG_UNARY(nearbyint)
SNUG_BINARY(pow) SNUG_BINARY(atan2) SNUG_BINARY(hypot) SNUG_BINARY(fmod) SNUG_BINARY(remainder)
SNUG_BINARY(fmin) SNUG_BINARY(fmax) SNUG_BINARY(copysign) SNUG_BINARY(nextafter)
SNUG_CLASSIFY(isnan) SNUG_CLASSIFY(isinf) SNUG_CLASSIFY(isfinite) SNUG_CLASSIFY(signbit)
SNUG_BITS(__float_as_int, int, float) SNUG_BITS(__float_as_uint, unsigned, float)
SNUG_BITS(__int_as_float, float, int) SNUG_BITS(__uint_as_float, float, unsigned)
SNUG_BITS(__double_as_longlong, long long, double) SNUG_BITS(__longlong_as_double, double, long long)
SNUG_DERIVED(rsqrt, 1 / sqrt(x))
SNUG_DERIVED(normcdf, erfc(-x / sqrt(2.0)) / 2)
SNUG_DERIVED(sinpi, double(__builtin_sinl(3.14159265358979323846264L * remainder(x, 2.0))))
SNUG_DERIVED(cospi, double(__builtin_cosl(3.14159265358979323846264L * remainder(x, 2.0))))

extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
extern "C" double ldexp(double, int);
extern "C" float ldexpf(float, int);
extern "C" void sincos(double, double*, double*);
extern "C" void sincosf(float, float*, float*);
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
inline void sincospi(double x, double* s, double* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincospif(float x, float* s, float* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincospi(float x, float* s, float* c) { sincospif(x, s, c); }

template <class T> T abs(T x) { return x <= 0 ? T(0) - x : x; }
inline long long llabs(long long x) { return abs(x); }
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? +b : +a; }

inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
// As on a GPU, a huge divisor gives 0, or NaN for an infinite dividend.
inline float __fdividef(float x, float y) { return x * (fabsf(y) > 0x1p126f ? copysignf(0, y) : 1 / y); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline int __float2int_rn(float x) { return int(rintf(x)); }

inline int __popc(unsigned x) { int n = 0; for (; x != 0; x &= x - 1) ++n; return n; }
inline int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __brev(unsigned x) { unsigned r = 0; for (int i = 0; i < 32; ++i) r = r << 1 | (x >> i & 1); return r; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
// clang-format on

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = 1ull * high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
