// Quantised matrices: their formats, and each kernel that multiplies by one.

#include <snug/snug.h>

#include "fusion/heavy_op.h"
#include "gemm/fused_test.h"
#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/optimized.h"

namespace snug::test {
namespace {

using List = std::vector<Tensor>;
using Step = detail::FlatStep;
using quant::Format;
using quant::Matrix;

/// x, a matrix's values and scales, a weight for a norm, and a residual.
List inputs_for(Format format, DType dtype, int64_t count, int64_t outputs, int64_t k) {
  const bool is_q4 = format == Format::q4;
  return {sample({count, k}, dtype),
          is_q4 ? sample({outputs, k / 4}, DType::u16, {0, 65536}) : sample({outputs, k}, i8, {-128, 128}),
          is_q4 ? sample({outputs, k / 32}, bf16, {-0.02, 0.02}) : sample({outputs, 1}, f32, {0, 1e-3}),
          sample({k}, dtype), sample({count, outputs}, dtype)};
}

Tensor linear(const Tensor& x, const List& in) { return matmul(x, transpose(Matrix{in[1], in[2]})); }

List plain(List& in) { return {linear(in[0], in)}; }
List residual(List& in) { return {in[4] += linear(in[0], in)}; }
List gated(List& in) {
  const List halves = chunk(linear(rms_norm(in[0], in[3]), in), 2, -1);
  return {silu(halves[0]) * halves[1]};
}

Plan plan_of(const Step& step, const List& in) {
  return plan(
      [&](const Tensor& x) {
        List all = in;
        all[0] = x;
        return step(all)[0];
      },
      in[0]);
}

class Quantized : public FusedTest<256> {
 protected:
  /// Enough for each of a card's blocks to take several strips.
  static int64_t outputs(int64_t when_emulated) {
    return device().is_cuda() ? 9000 + when_emulated : when_emulated;
  }
};
SNUG_RUN_IN(Quantized, kernel_modes);

TEST_P(Quantized, StreamsQ4ForAFewVectors) {
  EXPECT_TRUE(holds(gated, inputs_for(Format::q4, bf16, 1, outputs(150), 2112), 2));
  EXPECT_TRUE(holds(residual, inputs_for(Format::q4, f16, 3, outputs(21), 4160), 1));
  EXPECT_TRUE(holds(gated, inputs_for(Format::q4, f32, 2, outputs(10), 64)));
}

TEST_P(Quantized, MultipliesQ4ByABatch) {
  EXPECT_TRUE(holds(plain, inputs_for(Format::q4, bf16, 19, outputs(37), 128)));
  EXPECT_TRUE(holds(plain, inputs_for(Format::q4, bf16, 17, outputs(9), 4224)));
  EXPECT_TRUE(holds(residual, inputs_for(Format::q4, f16, 11, outputs(70), 2112), 1));
}

TEST_P(Quantized, StreamsBytesForVectorsTooLongForSharedMemory) {
  EXPECT_TRUE(holds(gated, inputs_for(Format::i8, bf16, 8, outputs(34), 2064), 2));
}

TEST_P(Quantized, HoldsVectorsInRegistersForManyStrips) {
  EXPECT_TRUE(holds(residual, inputs_for(Format::i8, f16, 7, outputs(301), 3088), 1));
  EXPECT_TRUE(holds(gated, inputs_for(Format::q4, bf16, 8, outputs(150), 2112), 2));
}

TEST_P(Quantized, StreamsHalvesForVectorsTooLongForRegisters) {
  const Step step = [](List& in) { return List{nn::linear(in[0], in[1])}; };
  EXPECT_TRUE(holds(step, {sample({5, 4616}, bf16), sample({outputs(35), 4616}, bf16)}));
}

TEST_P(Quantized, MultipliesAPrompt) {
  EXPECT_TRUE(holds(gated, inputs_for(Format::q4, bf16, 131, outputs(134), 192), 2));
  EXPECT_TRUE(holds(residual, inputs_for(Format::i8, f16, 65, outputs(33), 656), 1));
  // The copy engine cannot repeat a row.
  const Step repeated = [](List& in) { return List{linear(broadcast_to(in[0], {70, 128}), in)}; };
  EXPECT_TRUE(holds(repeated, inputs_for(Format::i8, bf16, 1, outputs(40), 128)));
  if (!device().is_cuda()) return;
  for (const Format format : {Format::i8, Format::q4}) {
    for (const int64_t rows : {130, 4000, 9000})
      EXPECT_TRUE(holds(residual, inputs_for(format, bf16, 200, rows, 1024), 1));
    EXPECT_TRUE(holds(residual, inputs_for(format, bf16, 200, 130, 2048), 1));
    EXPECT_TRUE(holds(residual, inputs_for(format, bf16, 200, 20'000, 128), 1));
  }
}

TEST_P(Quantized, ConvertsEveryLevelAsDequantizeDoes) {
  for (const DType dtype : {bf16, f16}) {
    List in = inputs_for(Format::q4, dtype, 64, 16, 64);
    Tensor expected;
    on_reference([&] {
      in[0] = array_api::eye(64, 64, 0, dtype, Device::cpu());
      in[2] *= pow(2, expand_dims(arange(-8, 8, 1, bf16, Device::cpu()), 1) * (dtype == f16 ? 2 : 5));
      expected = dequantize(transpose(Matrix{in[1], in[2]}), dtype);
    });
    EXPECT_TRUE(equal(call_list(plain, mirror(in, device()))[0], expected));
  }
}

/// The squared error of each group.
Tensor errors_of(const Tensor& got, const Tensor& weights) {
  return sum(reshape(square(got.to(Device::cpu()).to(f64) - weights), {-1, 32}), 1);
}

TEST_P(Quantized, FitsItsScalesBetterThanTheLargestMagnitudeDoes) {
  const Tensor weights = sample({8, 256});
  const Tensor got =
      call([](const Tensor& w) { return dequantize(quant::quantize(w, Format::q4)); }, weights.to(device()));
  on_reference([&] {
    const Tensor groups = reshape(weights, {-1, 32});
    const Tensor scales = take_along_axis(groups, argmax(abs(groups), 1, true), 1) / -8;
    const Tensor usual = errors_of(reshape(clip(round(groups / scales), -8, 7) * scales, {8, 256}), weights);
    EXPECT_LT(sum(errors_of(got, weights)).item<double>(), 0.95 * sum(usual).item<double>());
  });
}

TEST(Q4, HasTheDocumentedLayout) {
  std::vector<double> weights(32);
  for (size_t j = 0; j < 32; ++j) weights[j] = 0.25 * (static_cast<double>((j + j / 8) % 16) - 8);
  const Tensor floats = tensor_of(weights, {1, 32});
  const Matrix matrix = quant::quantize(floats, Format::q4);
  EXPECT_TRUE(has_values(matrix.scales, {0.25}));
  EXPECT_TRUE(has_values(matrix.values, {0xb290, 0xc3a1, 0xd4b2, 0xe5c3, 0xf6d4, 0x07e5, 0x18f6, 0x2907}));
  EXPECT_TRUE(equal(dequantize(matrix), floats));
}

TEST(Q4, KeepsZerosAndExtremesAndSpoilsOnlyTheGroupOfANan) {
  const Tensor weights = sample({5, 64});
  weights[0].assign(0);
  weights[1] *= 1e30;
  weights[2] *= 1e-30;
  weights[3][5].assign(NAN);
  weights[4][5].assign(-INFINITY);
  const Tensor got = dequantize(quant::quantize(weights, Format::q4));
  const Tensor is_near = abs(got - weights) <= max(abs(where(isfinite(weights), weights, 0)), 1, true) / 4;
  EXPECT_TRUE(has_values(all(reshape(is_near, {10, 32}), 1), {1, 1, 1, 1, 1, 1, 0, 1, 0, 1}));
  EXPECT_FALSE(any(isfinite(slice(slice(got, 0, 3, 5), 1, 0, 32))).item<bool>());
}

TEST(QuantizedProduct, IsThatOfTheDequantisedMatrixEitherWayRound) {
  for (const Format format : {Format::i8, Format::q4}) {
    for (const int64_t k : {96, 128}) {
      const Matrix matrix = quant::quantize(sample({70, k}), format);
      for (const Matrix& b : {matrix, transpose(matrix)}) {
        const Tensor x = sample({2, 3, b.shape()[0]});
        EXPECT_TRUE(close(matmul(x, b), matmul(x, dequantize(b))));
        EXPECT_EQ(matmul(x[0][0], b).shape(), Shape{b.shape()[1]});
        EXPECT_EQ(matmul(slice(x, 1, 0, 0), b).size(), 0);
      }
    }
  }
}

TEST(QuantizedProduct, RefusesWhatItCannotMultiply) {
  const Matrix matrix = Matrix::empty({8, 64}, Format::q4);
  EXPECT_TRUE(throws<ShapeError>([] { quant::quantize(ones({8, 48}), Format::q4); }, {"q4", "32", "48"}));
  EXPECT_TRUE(throws<TypeError>([] { quant::quantize(ones({8, 64}, i32), Format::i8); }, {"floats"}));
  EXPECT_TRUE(throws<ShapeError>([&] { matmul(ones({2, 64}), matrix); }, {"(2, 64)", "(8, 64)"}));
  EXPECT_TRUE(throws<TypeError>([&] { matmul(ones({2, 8}, i32), matrix); }, {"i32"}));
  EXPECT_TRUE(throws<ShapeError>([&] { dequantize(Matrix{matrix.values, ones({8, 3}, bf16)}); }, {"(8, 3)"}));
  EXPECT_TRUE(throws<TypeError>([&] { dequantize(Matrix{matrix.values, ones({8, 2})}); }, {"u16", "f32"}));
  EXPECT_TRUE(throws<Error>(
      [&] {
        value_and_grad([&] { return sum(matmul(ones({2, 8}), matrix)); }, {matrix.scales});
      },
      {"frozen"}));
}

TEST(QuantizedProduct, PlansNoCopyOfTheMatrixButBandsForItsGradient) {
  const Matrix matrix = Matrix::empty({28672, 4096}, Format::q4, Device::meta());
  for (const int64_t count : {1, 8, 40, 512}) {
    const List in = {empty({count, 4096}, bf16, Device::meta()), matrix.values, matrix.scales,
                     empty({4096}, bf16, Device::meta())};
    const Plan planned = plan_of(gated, in);
    ASSERT_EQ(planned.kernels.size(), count == 1 ? 1 : 2);
    EXPECT_EQ(planned.kernels.back().implementation, count > 8 ? "quantised tile kernel" : "strip kernel");
    EXPECT_LE(planned.arena, in[0].nbytes());
  }
  const Plan backward =
      plan([&](const Tensor& grad) { return matmul(grad, matrix); }, Spec{{2048, 28672}, bf16});
  EXPECT_LE(backward.arena, 64_MiB + PoolOptions().gemm_workspace);
}

TEST(QuantizedProduct, ReadsAheadOnlyIfNothingWritesTheScalesEither) {
  for (const bool writes : {false, true}) {
    const Step step = [&](List& in) {
      if (writes) in[2] *= 2;
      return plain(in);
    };
    EXPECT_EQ(
        loop::Fused::of(optimized(step, inputs_for(Format::q4, bf16, 1, 8, 64)).nodes.back())->is_constant,
        !writes);
  }
}

TEST(QuantizedKernels, RunWithoutWarpgroupsOnTheSmallestGpu) {
  for (List in : {inputs_for(Format::q4, f16, 70, 20, 256), inputs_for(Format::q4, f16, 19, 37, 128),
                  inputs_for(Format::q4, bf16, 8, 9, 2048)}) {
    const Tensor expected = plain(in)[0];
    const EmulatedGpu gpu(75);
    EXPECT_TRUE(close(plain(in)[0], expected, {.roundings = 256}));
  }
}

TEST(QuantizedKernels, Compile) {
  SNUG_NEEDS_NVRTC();
  const auto compiles = [](List in, const std::vector<int>& architectures) {
    return compile_kernels([&] { plain(in); }, architectures) >= std::ssize(architectures);
  };
  EXPECT_TRUE(compiles(inputs_for(Format::q4, bf16, 70, 8, 64), {80, 90}));
  EXPECT_TRUE(compiles(inputs_for(Format::q4, f16, 2, 8, 64), {75, 90}));
  EXPECT_TRUE(compiles(inputs_for(Format::q4, bf16, 8, 8, 4096), {90}));
  EXPECT_TRUE(compiles(inputs_for(Format::i8, f16, 70, 32, 64), {90}));
}

}  // namespace
}  // namespace snug::test
