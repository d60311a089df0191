// Complex arithmetic. The preamble defines `Real`, which is f32 or f64.
#pragma once

namespace fft {

struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;

  // As for c64: the implicit one copies bytes, and NVRTC 13 can then loop for ever.
  DEVICE Complex& operator=(const Complex& other) {
    re = other.re;
    im = other.im;
    return *this;
  }
};

DEVICE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
DEVICE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
DEVICE Complex conjugate(Complex a) { return {a.re, -a.im}; }
DEVICE Complex times_minus_i(Complex a) { return {a.im, -a.re}; }

DEVICE Complex operator*(Complex a, Complex b) {
  return {fma(a.re, b.re, -a.im * b.im), fma(a.re, b.im, a.im * b.re)};
}

// a * b + c
DEVICE Complex multiply_add(Complex a, Complex b, Complex c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

}  // namespace fft
