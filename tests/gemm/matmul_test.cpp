#include <snug/snug.h>

#include <cmath>

#include "gemm/multiply.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

Tensor times(const Tensor& a, const Tensor& b) { return matmul(a, b); }

/// For a chain that rounds to `dtype` after each op when it is eager, and only once when it is fused.
Tolerance chain_tolerance(DType dtype) {
  return {.roundings = 16 + 4 * epsilon(dtype) / epsilon(compute_dtype(dtype))};
}

/// A view of `shape` that starts `skipped` elements into its storage.
Tensor offset_sample(const Shape& shape, DType dtype, int64_t skipped) {
  return reshape(slice(sample({skipped + element_count(shape)}, dtype), 0, skipped, {}), shape);
}

SNUG_SUITE(Matmul, every_mode);

TEST_P(Matmul, GivesKnownProducts) {
  const Tensor a = tensor_of({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor b = tensor_of({7, 8, 9, 10, 11, 12}, {3, 2});
  const Tensor v = tensor_of({1, 0, -1});
  EXPECT_TRUE(equal(call(times, a, b), tensor_of({58, 64, 139, 154}, {2, 2})));
  EXPECT_TRUE(equal(call(times, a, v), tensor_of({-2, -2})));
  EXPECT_TRUE(equal(call(times, v, b), tensor_of({-4, -4})));
  EXPECT_TRUE(equal(call(times, v, v), tensor_of({2}, Shape{})));
}

TEST_P(Matmul, TakesEveryDtype) {
  for (const DType dtype : {f64, f32, f16, bf16, c64, i64, i32, i8, u8, boolean}) {
    const Range range{dtype == u8 ? 0.0 : -9.0, 9};
    EXPECT_TRUE(matches_reference(times, {sample({37, 40}, dtype, range), sample({40, 24}, dtype, range)}))
        << dtype_name(dtype);
  }
  EXPECT_TRUE(matches_reference(times, {sample({9, 40}, bf16), sample({40, 24}, f32)}));
}

TEST_P(Matmul, WrapsIntegersUnlessAskedForMoreBits) {
  const Tensor a = tensor_of({100, 100, -128, 1}, {2, 2}, i8);
  EXPECT_TRUE(equal(call(times, a, a), tensor_of({16, 116, -128, 1}, {2, 2}, i8)));
  const auto wide = [](const Tensor& x) { return matmul(x, x, {.dtype = i32}); };
  EXPECT_TRUE(equal(call(wide, a), tensor_of({-2800, 10100, -12928, -12799}, {2, 2}, i32)));
}

TEST_P(Matmul, ReadsBytesBesideFloats) {
  const Tensor weights = sample({130, 150}, i8, {-128, 128});
  for (const int64_t rows : {1, 5, 140}) {
    EXPECT_TRUE(matches_reference(times, {sample({rows, 130}, f16), weights})) << rows;
    EXPECT_TRUE(matches_reference(times, {sample({rows, 150}, bf16), transpose(weights)})) << rows;
  }
}

TEST_P(Matmul, TakesAnyStrides) {
  const Tensor a = sample({40, 40});
  const Tensor b = sample({48, 80});
  EXPECT_TRUE(matches_reference(times, {transpose(a), slice(b, 0, 8, {})}));
  EXPECT_TRUE(matches_reference(times, {a, transpose(slice(b, 1, 3, 43))}));
  EXPECT_TRUE(matches_reference(times, {flip(a, 0), transpose(slice(b, 1, {}, {}, 2))}));
  EXPECT_TRUE(matches_reference(times, {broadcast_to(sample({40}), {7, 40}), a}));
}

TEST_P(Matmul, BroadcastsBatches) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{3, 5, 8}, {8, 6}},       {{5, 8}, {3, 8, 6}},       {{2, 3, 5, 8}, {2, 3, 8, 6}},
      {{2, 1, 5, 8}, {3, 8, 6}}, {{7, 1, 5, 8}, {6, 8, 6}}, {{3, 1, 8}, {8, 6}},
      {{3, 1, 8}, {3, 8, 6}},    {{8}, {3, 8, 6}},          {{3, 5, 1}, {1, 6}}};
  for (const auto& [a, b] : cases) {
    EXPECT_TRUE(matches_reference(times, {sample(a), sample(b)})) << format_shape(a) << format_shape(b);
  }
  const Tensor heads = transpose(sample({2, 9, 3, 8}), 1, 2);
  EXPECT_TRUE(matches_reference(times, {heads, transpose(heads)}));
  EXPECT_TRUE(
      matches_reference(times, {flip(sample({3, 5, 8}), 0), broadcast_to(sample({8, 6}), {3, 8, 6})}));
}

TEST_P(Matmul, SumsNoTermsToZero) {
  EXPECT_TRUE(equal(call(times, empty({3, 2, 0}), empty({3, 0, 3})), zeros({3, 2, 3})));
  EXPECT_EQ(call(times, empty({0, 4}), ones({4, 3})).shape(), (Shape{0, 3}));
}

TEST_P(Matmul, AddsABiasToMisalignedSlices) {
  const auto affine = [](const Tensor& x, const Tensor& w, const Tensor& bias) {
    return matmul(x, w) + bias;
  };
  for (const int64_t skipped : {1, 4}) {
    const Tensor x = offset_sample({64, 64}, f16, skipped);
    const Tensor w = offset_sample({64, 32}, f16, skipped);
    EXPECT_TRUE(matches_reference(affine, {x, w, offset_sample({32}, f16, skipped)}, chain_tolerance(f16)));
    EXPECT_TRUE(matches_reference(affine, {x, w, sample({32}, f16)}, chain_tolerance(f16)));
  }
}

TEST_P(Matmul, KeepsTheAccumulatorOnRequest) {
  const auto unrounded = [](const Tensor& a, const Tensor& b) { return matmul(a, b, {.dtype = f32}); };
  EXPECT_TRUE(matches_reference(unrounded, {sample({24, 64}, bf16), sample({64, 16}, bf16)}));
}

TEST_P(Matmul, AccumulatesIntoAViewThatItAlsoReads) {
  const auto step = [](const Tensor& x, const Tensor& w) {
    gemm::multiply_into(transpose(slice(x, 1, 8, 24)), w, transpose(x), {.accumulate = true});
  };
  for (const int64_t rows : {1, 12}) {
    const Tensor x = sample({rows, 32});
    const Tensor w = sample({16, 32});
    const Tensor ours = clone(x).to(device());
    call(step, ours, w.to(device()));
    slice(x, 1, 8, 24) += matmul(x, transpose(w));
    EXPECT_TRUE(close(ours, x));
  }
}

SNUG_SUITE(Epilogue, eager_and_captured);

TEST_P(Epilogue, MatchesTheSeparateOps) {
  const auto step = [](const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& skip) {
    const auto product = [&](int64_t rows) { return matmul(slice(x, 1, 0, rows), w); };
    slice(skip, 1, 0, 8) += product(8);
    return std::vector{relu(product(16) + bias), gelu_tanh(bias + product(24)), product(32) + bias + skip,
                       contiguous(transpose(product(30))), concat({product(2), product(4)}, 1)};
  };
  for (const DType dtype : {f64, f32, f16, bf16}) {
    EXPECT_TRUE(matches_reference(step,
                                  {sample({3, 32, 40}, dtype), sample({40, 48}, dtype), sample({48}, dtype),
                                   sample({3, 32, 48}, dtype)},
                                  chain_tolerance(dtype)))
        << dtype_name(dtype);
  }
}

TEST_P(Epilogue, NeverWritesWhatItStillReads) {
  const auto step = [](const Tensor& x, const Tensor& w) {
    x.assign(matmul(x, w));
    w.assign(matmul(x, transpose(x)) + transpose(w));
  };
  EXPECT_TRUE(matches_reference(step, {sample({160, 160}), sample({160, 160})}, {.roundings = 64}));
}

TEST_P(Epilogue, ReluKeepsNaN) {
  for (const DType dtype : {f32, bf16}) {
    const auto step = [](const Tensor& x) { return relu(matmul(x, x)); };
    EXPECT_TRUE(equal(call(step, full({64, 64}, NAN, dtype)), full({64, 64}, NAN, dtype)))
        << dtype_name(dtype);
  }
}

SNUG_SUITE(CuBlasLt, gpu_modes);

TEST_P(CuBlasLt, KeepsNoPartialSumInBf16) {
  const Tensor a = randn({64, 14336}, bf16);
  const Tensor b = randn({14336, 4096}, bf16);
  const auto sampled = [](const Tensor& t) { return slice(t, 1, {}, {}, 65).to(Device::cpu()); };
  // A tensor core truncates once for every 16 terms. One partial sum in bf16 would cost 2^15 such roundings.
  EXPECT_TRUE(close(sampled(call(times, a, b)), matmul(a.to(Device::cpu()), sampled(b), {.dtype = f64}),
                    {.roundings = 14336.0 / 16}));
}

TEST_P(CuBlasLt, SplitsCallsAtTheGridsLimits) {
  for (const int64_t batch : {65536, 70000}) {
    EXPECT_TRUE(matches_reference(times, {sample({batch, 2, 4}), sample({batch, 4, 3})})) << batch;
  }
  EXPECT_TRUE(matches_reference(times, {sample({2'200'000, 2}), sample({2, 3})}));
  EXPECT_TRUE(matches_reference(times, {sample({3, 2}), sample({2, 2'200'000})}));
}

TEST_P(CuBlasLt, MultipliesBytesInAnyLayout) {
  const auto wide = [](const Tensor& a, const Tensor& b) { return matmul(a, b, {.dtype = i32}); };
  const auto bytes = [](int64_t rows, int64_t columns) { return sample({rows, columns}, i8, {-128, 128}); };
  EXPECT_TRUE(matches_reference(wide, {bytes(37, 48), transpose(bytes(20, 48))}));
  EXPECT_TRUE(matches_reference(wide, {transpose(bytes(528, 512)), bytes(528, 512)}));
  EXPECT_TRUE(matches_reference(wide, {bytes(515, 517), bytes(517, 519)}));
  EXPECT_TRUE(matches_reference(times, {bytes(512, 512), transpose(bytes(512, 512))}));
}

TEST_P(CuBlasLt, TakesSeveralBatchAxesInOneCall) {
  for (const DType dtype : {f64, f32, bf16, c64}) {
    const Tensor heads = transpose(sample({6, 24, 5, 16}, dtype), 1, 2);
    EXPECT_TRUE(matches_reference(times, {heads, transpose(heads)})) << dtype_name(dtype);
    const auto add = [](const Tensor& x, const Tensor& total) { total += matmul(x, transpose(x)); };
    EXPECT_TRUE(matches_reference(add, {heads, sample({6, 5, 24, 24}, dtype)}, chain_tolerance(dtype)));
  }
}

TEST_P(CuBlasLt, UsesTf32OnlyOnRequest) {
  const Tensor a = sample({256, 256});
  const Tensor exact = matmul(a, a, {.dtype = f64});
  EXPECT_TRUE(close(call(times, a.to(device()), a.to(device())), exact, {.roundings = 48}));
  const Tensor rounded = call([](const Tensor& x) { return matmul(x, x, {.tf32 = true}); }, a.to(device()));
  EXPECT_TRUE(close(rounded, exact, {.roundings = 4 * epsilon(f16) / epsilon(f32)}));
  // A card that only passes for sm_75 may use it too, as cuBLASLt sees the real one.
  if (gpu_info(device()).sm >= 80) {
    EXPECT_FALSE(close(rounded, exact, {.roundings = 48}));
  }
}

SNUG_SUITE(LargeMatmul, gpu_only);

TEST_P(LargeMatmul, FillsAResultPast32Bits) {
  SNUG_NEEDS_MEMORY(10_GiB);
  const Tensor a = randint(-2, 3, {66000, 16}).to(f16);
  const Tensor b = randint(-2, 3, {16, 66000}, i8);
  const auto sampled = [](const Tensor& t) { return slice(t, 0, {}, {}, -1000).to(Device::cpu()); };
  const Tensor expected = matmul(sampled(a), b.to(Device::cpu()));
  EXPECT_TRUE(equal(sampled(matmul(a, b.to(f16))), expected));
  EXPECT_TRUE(equal(sampled(matmul(a, b)), expected));
}

TEST(MatmulErrors, NameTheCause) {
  EXPECT_TRUE(throws<ShapeError>([] { matmul(empty({2, 3}), empty({4, 5})); }, {"(2, 3)", "(4, 5)"}));
  EXPECT_TRUE(throws<ShapeError>([] { matmul(empty({}), empty({1})); }, {"matmul"}));
  EXPECT_TRUE(throws<ShapeError>([] { matmul(empty({2, 3, 3}), empty({4, 3, 3})); }, {"batch"}));
  EXPECT_TRUE(throws<TypeError>([] { matmul(empty({2}), empty({2}), {.dtype = f16}); }, {"f16", "f32"}));
}

TEST(TiledMatmul, CompilesForEveryArchitecture) {
  SNUG_NEEDS_NVRTC();
  const auto work = [] {
    matmul(empty({512, 100}, bf16, Device::meta()), empty({100, 4000}, i8, Device::meta()));
    matmul(empty({3, 9, 9}, c64, Device::meta()), empty({3, 9, 9}, c64, Device::meta()));
  };
  EXPECT_EQ(compile_kernels(work), 2 * std::ssize(supported_architectures));
}

}  // namespace
}  // namespace snug::test
