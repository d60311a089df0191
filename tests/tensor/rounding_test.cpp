#include <snug/snug.h>

#include <cmath>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

/// Numbers of type `T` at and beside the ties of a dtype, with what they round to.
template <class T>
struct Ties {
  std::vector<T> numbers;
  std::vector<double> rounded;

  /// Between neighbours `step` apart, the lower of which is `multiple` steps from 0.
  void add(int64_t multiple, double step, double largest) {
    const auto finite = [&](double value) { return value > largest ? INFINITY : value; };
    const double below = static_cast<double>(multiple) * step;
    const double above = finite(below + step);
    const auto tie = static_cast<T>(below + step / 2);
    for (const int sign : {1, -1}) {
      if constexpr (std::is_integral_v<T>) {
        numbers.insert(numbers.end(), {sign * (tie - 1), sign * tie, sign * (tie + 1)});
      } else {
        numbers.insert(numbers.end(),
                       {sign * std::nextafter(tie, 0), sign * tie, sign * std::nextafter(tie, 2 * tie)});
      }
      rounded.insert(rounded.end(), {sign * below, sign * (multiple % 2 == 0 ? below : above), sign * above});
    }
  }
};

struct Format {
  DType dtype;
  int digits;
  /// Of the step between its smallest values, and of its first power of two that overflows.
  int least_exponent, end_exponent;

  /// At both ends of each binade that `T` is fine enough for, and among the subnormals.
  template <class T>
  Ties<T> ties() const {
    constexpr bool is_whole = std::is_integral_v<T>;
    const int end = is_whole ? std::min(std::numeric_limits<T>::digits, end_exponent) : end_exponent;
    const int64_t first = int64_t{1} << (digits - 1);
    const double largest = std::ldexp(static_cast<double>(2 * first - 1), end_exponent - digits);
    Ties<T> all;
    for (int exponent = is_whole ? 1 : least_exponent; exponent + digits <= end; ++exponent) {
      for (const int64_t multiple : {first, first + 1, 2 * first - 2, 2 * first - 1})
        all.add(multiple, std::ldexp(1.0, exponent), largest);
    }
    if constexpr (!is_whole) {
      for (const int64_t multiple : {0, 1, 2}) all.add(multiple, std::ldexp(1.0, least_exponent), largest);
    }
    return all;
  }
};

constexpr std::array formats = {Format{f16, 11, -24, 16}, Format{bf16, 8, -133, 128},
                                Format{f32, 24, -149, 128}};

struct Rounding : ModeTest {
  template <class T>
  static void expect_one_rounding() {
    for (const Format& format : formats) {
      const Ties<T> ties = format.ties<T>();
      const Tensor got = call([&](const Tensor& x) { return x.to(format.dtype); }, from_vector(ties.numbers));
      EXPECT_EQ(got.to_vector<double>(), ties.rounded)
          << fmt::format("{} to {}", dtype_of<T>(), format.dtype);
    }
  }
};
SNUG_RUN_IN(Rounding, every_mode);

TEST_P(Rounding, ACastRoundsOnce) {
  expect_one_rounding<double>();
  expect_one_rounding<int64_t>();
  expect_one_rounding<int32_t>();
}

TEST_P(Rounding, ACastKeepsTheExtremes) {
  for (const DType dtype : {f16, bf16}) {
    const auto cast = [&](const Tensor& x) { return x.to(dtype); };
    EXPECT_TRUE(equal(call(cast, tensor_of({NAN, INFINITY, -1e300, 1e-300, 0}, f64)),
                      tensor_of({NAN, INFINITY, -INFINITY, 0, 0}, dtype)));
  }
  const Tensor integers = from_vector<int64_t>({INT64_MIN, INT64_MAX, 0, -1}, {4});
  EXPECT_EQ(call([](const Tensor& x) { return x.to(bf16); }, integers).to_vector<double>(),
            (std::vector<double>{-0x1p63, 0x1p63, 0, -1}));
}

TEST_P(Rounding, ANumberRoundsOnceHoweverItEnters) {
  const auto expect = [](Scalar number, DType dtype, double expected) {
    const auto step = [&](const Tensor& zero) {
      return std::vector{full({1}, number, dtype), where(zero == 0, number, zero),
                         maximum(zero, number),    zero + number,
                         (zero + 1) * number,      pad(slice(zero, 0, 0, 0), {{1, 0}}, number)};
    };
    for (const Tensor& got : call(step, zeros({1}, dtype)))
      EXPECT_EQ(got.item<double>(), expected) << fmt::format("{} as {}", number.real(), dtype);
  };
  expect(1 + 0x1p-11 + 0x1p-40, f16, 1 + 0x1p-10);
  expect(65520 - 0x1p-20, f16, 65504);
  expect(1 + 0x1p-7 + 0x1p-8 - 0x1p-40, bf16, 1 + 0x1p-7);
  expect((1 << 30) + (1 << 22) + 1, bf16, 0x1p30 + 0x1p23);
  expect(UINT64_MAX, f32, 0x1p64);

  const Tensor counted = call([] { return arange(1 + 0x1p-11 + 0x1p-40, 2, 1, f16); });
  EXPECT_EQ(counted.item<double>(), 1 + 0x1p-10);
}

TEST(RoundingKernels, Compile) {
  SNUG_NEEDS_NVRTC();
  const auto cast = [] {
    for (const DType from : {f64, i64, i32}) empty({1000}, from, Device::meta()).to(bf16);
    empty({1000}, f64, Device::meta()).to(f16);
  };
  EXPECT_GE(compile_kernels(cast), 4);
}

}  // namespace
}  // namespace snug::test
