// The transforms that one thread does in its registers.
#pragma once

#include "fft/kernels/complex.cuh"

namespace fft {

// Exchanging the parts before and after a forward transform makes it the inverse one, and costs nothing
// but register names. So only the forward direction is written.
template <int Count>
DEVICE void exchange_parts(Complex (&values)[Count]) {
  UNROLL for (int i = 0; i < Count; ++i) values[i] = {values[i].im, values[i].re};
}

// exp(-2 pi i turns). Every angle here is a binary fraction, so the argument is exact.
DEVICE Complex root_of_unity(Real turns) {
  if constexpr (same_type<Real, f32>) {
    f32 sine, cosine;
    sincospif(-2 * turns, &sine, &cosine);
    return {cosine, sine};
  } else {
    f64 sine, cosine;
    sincospi(-2 * turns, &sine, &cosine);
    return {Real(cosine), Real(sine)};
  }
}

constexpr int log2_of(int power) { return power == 1 ? 0 : 1 + log2_of(power / 2); }

// cos(2 pi turns) for |turns| <= 1/4, by its series, as no library cosine is constexpr.
constexpr double constant_cosine(double turns) {
  const double angle = 6.283185307179586476925 * turns;
  double sum = 1;
  for (int n = 24; n > 0; n -= 2) sum = 1 - sum * angle * angle / (n * (n - 1));
  return sum;
}

// a * exp(-2 pi i K / N), where whole quarter turns are free.
template <int K, int N>
DEVICE Complex rotate(Complex a) {
  if constexpr (K == 0) {
    return a;
  } else if constexpr (4 * K >= N) {
    return times_minus_i(rotate<K - N / 4, N>(a));
  } else {
    constexpr Real cosine = constant_cosine(1.0 * K / N), sine = constant_cosine(0.25 - 1.0 * K / N);
    return a * Complex{cosine, -sine};
  }
}

// (a, b) becomes (a + w b, a - w b) in six fused multiply-adds: the second result is 2 a less the first.
DEVICE void butterfly(Complex& a, Complex& b, Complex w) {
  const Complex sum = multiply_add(w, b, a);
  b = {fma(Real{2}, a.re, -sum.re), fma(Real{2}, a.im, -sum.im)};
  a = sum;
}

// Joins the transforms of the even and the odd inputs, which lie in the two halves of `values`.
template <int Radix, bool Twiddled, int K = 0>
DEVICE void join_halves(Complex* values, Complex twiddle) {
  Complex &even = values[K], &odd = values[K + Radix / 2];
  if constexpr (!Twiddled && 4 * K % Radix == 0) {
    const Complex turned = rotate<K, Radix>(odd);
    odd = even - turned;
    even = even + turned;
  } else {
    butterfly(even, odd, rotate<K, Radix>(twiddle));
  }
  if constexpr (K + 1 < Radix / 2) join_halves<Radix, Twiddled, K + 1>(values, twiddle);
}

// out[k] = sum over r of in[r * Stride] * w^r * exp(-2 pi i r k / Radix), with powers[l] = w^(2^l), or w = 1
// if not Twiddled. The twiddles ride in the butterflies' multiply-adds: that is fewer instructions than
// applying them first, and needs log2(Radix) of them in place of Radix - 1.
template <int Radix, bool Twiddled, int Stride = 1>
DEVICE void small_transform(const Complex* in, Complex* out, const Complex* powers) {
  if constexpr (Radix == 1) {
    out[0] = in[0];
  } else {
    small_transform<Radix / 2, Twiddled, 2 * Stride>(in, out, powers + 1);
    small_transform<Radix / 2, Twiddled, 2 * Stride>(in + Stride, out + Radix / 2, powers + 1);
    join_halves<Radix, Twiddled>(out, Twiddled ? powers[0] : Complex{1, 0});
  }
}

}  // namespace fft
