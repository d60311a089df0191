#pragma once

#include <snug/tensor.h>

// Elementwise ops. Operands broadcast and are promoted to one dtype; a C++ number takes the tensor's dtype
// unless it is of a higher kind. Results are contiguous. Integer arithmetic wraps, and an integer divided by
// 0 is 0. The functions of analysis turn integers into f32. Each op on f16 or bf16 computes in f32 and rounds
// once.

namespace snug {

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// True division: integers give f32.
Tensor operator/(const Operand& a, const Operand& b);
/// `remainder`.
Tensor operator%(const Operand& a, const Operand& b);
Tensor operator-(const Arg& x);

/// These write into `a`, which keeps its shape and dtype. They throw TypeError if the result is of a higher
/// kind.
Tensor operator+=(const Arg& a, const Operand& b);
Tensor operator-=(const Arg& a, const Operand& b);
Tensor operator*=(const Arg& a, const Operand& b);
Tensor operator/=(const Arg& a, const Operand& b);
Tensor operator%=(const Arg& a, const Operand& b);

/// Rounds towards minus infinity, so that `remainder` has the sign of `b`: -7 and 2 give -4 and 1.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
/// An integer to a negative power is truncated: 0 unless the base is 1 or -1.
Tensor pow(const Operand& base, const Operand& exponent);
Tensor atan2(const Operand& y, const Operand& x);
/// NaN if either is NaN.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clip(const Arg& x, const Operand& low, const Operand& high);

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor isnan(const Arg& x);
Tensor isinf(const Arg& x);
Tensor isfinite(const Arg& x);

/// Bitwise on integers, logical on booleans. A shift by a negative count, or past the width, shifts
/// everything out.
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);
Tensor operator~(const Arg& x);
Tensor operator<<(const Arg& a, const Operand& count);
Tensor operator>>(const Arg& a, const Operand& count);

/// On any dtype, where all but zero is true.
Tensor logical_and(const Arg& a, const Arg& b);
Tensor logical_or(const Arg& a, const Arg& b);
Tensor logical_not(const Arg& x);
Tensor where(const Arg& condition, const Operand& if_true, const Operand& if_false);

Tensor abs(const Arg& x);
Tensor sign(const Arg& x);
Tensor square(const Arg& x);
Tensor floor(const Arg& x);
Tensor ceil(const Arg& x);
Tensor trunc(const Arg& x);
/// Ties go to the even number.
Tensor round(const Arg& x);

Tensor reciprocal(const Arg& x);
Tensor sqrt(const Arg& x);
Tensor rsqrt(const Arg& x);
Tensor exp(const Arg& x);
Tensor expm1(const Arg& x);
Tensor log(const Arg& x);
Tensor log1p(const Arg& x);
Tensor log2(const Arg& x);
Tensor log10(const Arg& x);
Tensor sin(const Arg& x);
Tensor cos(const Arg& x);
Tensor tan(const Arg& x);
Tensor asin(const Arg& x);
Tensor acos(const Arg& x);
Tensor atan(const Arg& x);
Tensor sinh(const Arg& x);
Tensor cosh(const Arg& x);
Tensor tanh(const Arg& x);
Tensor erf(const Arg& x);

Tensor relu(const Arg& x);
Tensor leaky_relu(const Arg& x, double negative_slope = 0.01);
Tensor sigmoid(const Arg& x);
Tensor silu(const Arg& x);
Tensor softplus(const Arg& x);
/// The exact form, by the error function.
Tensor gelu(const Arg& x);
/// The tanh approximation, which GPT-2 uses.
Tensor gelu_tanh(const Arg& x);

/// c64 also has + - * /, == and !=, abs, exp, square, reciprocal, where, sum, mean and prod.
Tensor complex(const Operand& real_part, const Operand& imaginary_part);
Tensor real(const Arg& x);
Tensor imag(const Arg& x);
Tensor conj(const Arg& x);

}  // namespace snug
