#include <snug/snug.h>

#include <cmath>
#include <limits>

#include "finite_differences.h"
#include "support/optimized.h"

namespace snug::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// (batch, length, heads * size) as (batch, heads, length, size).
Tensor split_heads(const Tensor& t, int64_t heads) { return transpose(unflatten(t, -1, {heads, -1}), 1, 2); }

/// Self-attention as GPT-2 has it, from one product of (batch, length, 3 * width).
Tensor mix(const Tensor& qkv, int64_t heads) {
  const std::vector<Tensor> parts = chunk(split_heads(qkv, 3 * heads), 3, 1);
  return flatten(transpose(attention(parts[0], parts[1], parts[2], {.causal = true}), 1, 2), 2);
}

struct Attention : GradientTest {};
SNUG_RUN_IN(Attention, eager_and_captured);

TEST_P(Attention, WeighsValuesByTheSoftmaxOfScores) {
  // The scores are 0 and log 3, so the weights are 1/4 and 3/4.
  const auto step = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    return attention(q, k, v, {.scale = std::log(3.0) / 2});
  };
  const Tensor out = call(step, tensor_of({2}, {1, 1, 1, 1}), tensor_of({0, 1}, {1, 1, 2, 1}),
                          tensor_of({4, 8, 0, 16}, {1, 1, 2, 2}));
  EXPECT_TRUE(has_values(out, {1, 14}));
}

TEST_P(Attention, EqualsItsDefinition) {
  const std::vector<Tensor> in = mirror({sample({2, 6, 140, 4}, f64), sample({2, 2, 150, 4}, f64),
                                         sample({2, 2, 150, 3}, f64), sample({6, 1, 150}, f64)},
                                        device());
  const auto step = [](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias) {
    const auto repeated = [](const Tensor& t) { return take(t, floor_divide(arange(6), 3), 1); };
    const Tensor scores = matmul(q, transpose(repeated(k))) / 2 + bias;
    const Tensor visible = tril(ones({140, 150}, boolean), 10);
    return std::tuple(attention(q, k, v, {.causal = true, .mask = bias}),
                      matmul(softmax(where(visible, scores, -infinity)), repeated(v)));
  };
  const auto [got, expected] = call(step, in[0], in[1], in[2], in[3]);
  EXPECT_TRUE(close(got, expected, {.scale = 1}));
}

TEST_P(Attention, GivesZerosToAQueryThatSeesNoKey) {
  const auto step = [](const Tensor& x, const Tensor& mask) {
    Tensor out;
    const Tensor d_x =
        value_and_grad([&] { return sum(out = attention(x, x, x, {.mask = mask})); }, {x}).grads[0];
    return std::tuple(out, d_x);
  };
  for (const Tensor& mask :
       {tensor_of({0, 0, 0, 1}, {2, 2}, boolean), tensor_of({-infinity, -infinity, -infinity, 0}, {2, 2})}) {
    const auto [out, d_x] = call(step, tensor_of({3, 5}, {1, 1, 2, 1}), mask);
    EXPECT_TRUE(has_values(out, {0, 5}));
    EXPECT_TRUE(has_values(d_x, {0, 1}));
  }
}

TEST_P(Attention, SurvivesScoresWhoseExponentialsOverflow) {
  const auto step = [](const Tensor& x) { return attention(x, x, x); };
  EXPECT_TRUE(has_values(call(step, tensor_of({100, -90, 80}, {1, 1, 3, 1})), {100, -90, 100}));
}

TEST_P(Attention, GradientsMatchFiniteDifferences) {
  const auto grouped = [](const std::vector<Tensor>& in) {
    return attention(in[0], in[1], in[2], {.causal = true, .mask = in[3], .scale = 0.7});
  };
  EXPECT_TRUE(gradients_match(grouped, {sample({2, 4, 3, 2}, f64), sample({2, 2, 4, 2}, f64),
                                        sample({2, 2, 4, 3}, f64), sample({4, 1, 4}, f64)}));
  const auto packed = [](const std::vector<Tensor>& in) { return mix(in[0], 2); };
  EXPECT_TRUE(gradients_match(packed, {sample({2, 3, 12}, f64)}));
}

SNUG_SUITE(AttentionAtLargeScores, every_mode);

TEST_P(AttentionAtLargeScores, AttendsEvenlyToKeysThatAllHaveOneLargeMask) {
  // The weights are 1/64. Half of the values are 1, so the gradient of a score is 16 * (v - 1/2) / 64.
  const auto step = [](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
    return value_and_grad([&] { return sum(attention(q, k, v, {.mask = mask})); }, {q, k, v, mask}).grads;
  };
  for (const auto& [dtype, hidden] :
       {std::pair{f32, -1e9}, {f32, -0x1.fffffep127}, {bf16, -0x1.fep127}, {f16, -65504}, {f64, -1e300}}) {
    const Tensor is_odd = arange(64) % 2;
    const Tensor v = clone(broadcast_to(expand_dims(is_odd, 1), {1, 1, 64, 16})).to(dtype);
    const std::vector<Tensor> grads =
        call(step, zeros({1, 1, 1, 16}, dtype), v, v, full({64}, hidden, dtype));
    EXPECT_TRUE(close(grads[0], full({1, 1, 1, 16}, 1.0))) << hidden;
    EXPECT_TRUE(close(grads[2], full({1, 1, 64, 16}, 1.0 / 64))) << hidden;
    EXPECT_TRUE(close(grads[3], (is_odd - 0.5) / 4)) << hidden;
  }
}

TEST_P(AttentionAtLargeScores, WeightsAddUpTo1WhateverTheSizeOfTheScores) {
  // Every score is 2^23, where f32 has no room for a fraction of log(128). 16-bit operands may go to cuDNN.
  const auto step = [](const Tensor& x, const Tensor& v) {
    return value_and_grad([&] { return sum(attention(x, x, v).to(f32)); }, {v}).grads[0];
  };
  const Shape shape = {1, 2, 128, 64};
  for (const DType dtype : {f32, f16, bf16})
    EXPECT_TRUE(close(call(step, full(shape, 1024, dtype), zeros(shape, dtype)), ones(shape)))
        << dtype_name(dtype);
}

TEST(AttentionPlan, HasNoCopyAroundItAndNoMatrixOfScores) {
  const auto step = [](const Tensor& x, const Tensor& w, const Tensor& w_out) {
    return value_and_grad([&] { return sum(square(matmul(mix(matmul(x, w), 4), w_out))); }, {x}).grads[0];
  };
  const Plan planned = plan(step, Spec{{2, 8192, 256}, bf16}, Spec{{256, 768}, bf16}, Spec{{256, 256}, bf16});
  std::string kernels;
  for (const PlannedKernel& kernel : planned.kernels) kernels += kernel.name + ' ';
  EXPECT_NE(kernels.find("matmul attention matmul"), std::string::npos) << kernels;
  EXPECT_NE(kernels.find("matmul attention_backward matmul"), std::string::npos) << kernels;
  EXPECT_LT(planned.peak, 8192 * 8192 * itemsize(bf16));
}

Tensor ages(int64_t length) { return expand_dims(arange(length), 1) - arange(length); }

/// Masks over 4 heads, from positions and from each token's document.
std::vector<Tensor> masks_of(const Tensor& documents) {
  const int64_t length = documents.shape(1);
  const Tensor age = ages(length);
  const Tensor slopes = reshape(pow(2, -1 - arange(4, f32)), {4, 1, 1});
  const Tensor window = (age >= 0) & (age < 40);
  return {window, reshape(documents, {-1, 1, length, 1}) == reshape(documents, {-1, 1, 1, length}),
          slopes * -abs(age), where(window, slopes * -age, -infinity)};
}

/// Two layers share each mask, in both passes.
Tensor masked_gradient(const Tensor& x, const Tensor& mask) {
  const auto layer = [&](const Tensor& t) { return attention(t, t, t, {.mask = mask}); };
  return value_and_grad([&] { return sum(square(layer(layer(x)))); }, {x}).grads[0];
}

TEST(AttentionPlan, NeverStoresAMaskThatComesFromPositions) {
  constexpr int64_t length = 1 << 14;
  for (size_t i = 0; i < 4; ++i) {
    const auto step = [&](const Tensor& x, const Tensor& documents) {
      return masked_gradient(x, masks_of(documents)[i]);
    };
    const Plan planned = plan(step, Spec{{2, 4, length, 16}, bf16}, Spec{{2, length}, i64});
    EXPECT_LT(planned.peak, length * length / 4) << to_string(planned);
  }
}

TEST(AttentionPlan, ComputesNoMaskFromWhatItOverwrites) {
  const auto step = [](const std::vector<Tensor>& in) {
    const Tensor h = tanh(in[0]), place = select(select(select(in[0], 0, 0), 0, 0), 1, 0);
    return std::vector{in[0].assign(attention(h, h, h, {.mask = abs(expand_dims(place, 1) - place) < 0.5}))};
  };
  const detail::Ir ir = optimized(step, {empty({1, 2, 200, 16})});
  for (const Node& node : ir.nodes) {
    if (node.op->name().find("attention") == std::string::npos) continue;
    for (const Tensor& input : node.inputs) EXPECT_NE(input.storage(), node.outputs[0].storage());
  }
}

struct ComputedMasks : ModeTest {};
SNUG_RUN_IN(ComputedMasks, kernel_modes);

TEST_P(ComputedMasks, GiveWhatStoredOnesDo) {
  const auto step = [](const std::vector<Tensor>& in) {
    std::vector<Tensor> gradients;
    for (const Tensor& mask : masks_of(floor_divide(in[1], 64)))
      gradients.push_back(masked_gradient(in[0], mask));
    return gradients;
  };
  std::vector<Tensor> inputs;
  on_reference([&] { inputs = {sample({1, 4, 75, 16}, bf16), reshape(arange(75), {1, -1})}; });
  inputs = mirror(inputs, device());
  const std::vector<Tensor> stored = step(inputs);
  const std::vector<Tensor> computed =
      call_list(GetParam() == Mode::emulated ? fused(step, inputs) : step, inputs);
  for (size_t i = 0; i < stored.size(); ++i) EXPECT_TRUE(equal(computed[i], stored[i])) << i;
}

TEST_P(Attention, CapsScoresBeforeTheMask) {
  const std::vector<Tensor> in =
      mirror({sample({1, 2, 9, 4}, f64, {-3, 3}), sample({2, 9, 9}, f64)}, device());
  const auto step = [](const Tensor& x, const Tensor& bias) {
    const auto gradients = [&](const std::function<Tensor()>& attend) {
      const std::vector<Tensor> grads =
          value_and_grad([&] { return sum(square(attend())); }, {x, bias}).grads;
      return concat({flatten(grads[0]), flatten(grads[1])});
    };
    return std::tuple(
        gradients([&] { return attention(x, x, x, {.mask = bias, .softcap = 2}); }),
        gradients([&] { return matmul(softmax(2 * tanh(matmul(x, transpose(x)) / 4) + bias), x); }));
  };
  const auto [got, expected] = call(step, in[0], in[1]);
  EXPECT_TRUE(close(got, expected, {.roundings = 256, .scale = 1}));
}

TEST_P(Attention, DropsWeightsAtItsRateAndTheSameOnesInTheGradient) {
  // With equal scores and values that are the identity, the result is the weights.
  const auto step = [](const Tensor& q, const Tensor& v) {
    Tensor out;
    const auto loss = [&] { return sum(out = attention(q, q, v, {.dropout = 0.25})); };
    const Tensor d_v = value_and_grad(loss, {v}).grads[0];
    return std::tuple(out, select(d_v, 3, 0));
  };
  const Tensor identity =
      clone(broadcast_to(arange(64) == expand_dims(arange(64), 1), {2, 4, 64, 64}).to(f32));
  const auto [weights, d_v] = call(step, zeros({2, 4, 64, 8}), identity);
  const Tensor kept = (weights > 0).to(f32);
  EXPECT_TRUE(close(weights, kept / 48));
  EXPECT_TRUE(close(d_v, sum(weights, 2), {.roundings = 32}));
  // Five standard deviations, over all and for the agreement of two heads and of two calls.
  EXPECT_NEAR(mean(kept).item<double>(), 0.75, 0.012);
  EXPECT_NEAR(mean(select(kept, 1, 0) * select(kept, 1, 1)).item<double>(), 0.5625, 0.028);
  const Tensor again = std::get<0>(call(step, zeros({2, 4, 64, 8}), identity));
  EXPECT_NEAR(mean(kept * (again > 0)).item<double>(), 0.5625, 0.014);
}

TEST(AttentionErrors, NameTheCause) {
  const Tensor x = empty({2, 4, 5, 8});
  const auto with_keys = [&](const Shape& shape) {
    return [=] { attention(x, empty(shape), empty(shape)); };
  };
  EXPECT_TRUE(throws<ShapeError>(with_keys({4, 5, 8}), {"(batch, heads, length, head size)"}));
  EXPECT_TRUE(throws<ShapeError>(with_keys({1, 4, 5, 8}), {"batches"}));
  EXPECT_TRUE(throws<ShapeError>(with_keys({2, 3, 5, 8}), {"multiple", "(2, 3, 5, 8)"}));
  EXPECT_TRUE(throws<ShapeError>(with_keys({2, 4, 5, 7}), {"head sizes"}));
  EXPECT_TRUE(throws<ShapeError>([&] { attention(x, x, empty({2, 4, 6, 8})); }, {"k and v"}));
  EXPECT_TRUE(throws<ShapeError>([&] { attention(x, x, x, {.mask = empty({5, 6})}); }, {"mask", "(5, 6)"}));
  EXPECT_TRUE(throws<TypeError>([&] { attention(x, x, empty(x.shape(), f16)); }, {"f16"}));
  EXPECT_TRUE(throws<TypeError>([&] { attention(x, x, x, {.mask = empty({5, 5}, i32)}); }, {"mask", "i32"}));
  EXPECT_TRUE(throws<Error>([&] { attention(x, x, x, {.scale = infinity}); }, {"scale"}));
  EXPECT_TRUE(throws<Error>([&] { attention(x, x, x, {.softcap = 0}); }, {"softcap", "positive"}));
  EXPECT_TRUE(throws<Error>([&] { attention(x, x, x, {.dropout = 1.5}); }, {"dropout", "1.5"}));
}

SNUG_SUITE(LargeAttention, gpu_only);

TEST_P(LargeAttention, ReachesPast2To32Elements) {
  SNUG_NEEDS_MEMORY(20_GiB);
  const Shape shape = {70000, 8, 64, 128};
  const Tensor kv = sample({1, 8, 64, 128}, bf16).to(device());
  const Tensor q = clone(broadcast_to(kv, shape));
  const Tensor out = attention(q, broadcast_to(kv, shape), broadcast_to(kv, shape), {.causal = true});
  const Tensor host = kv.to(Device::cpu());
  EXPECT_TRUE(close(slice(out, 0, -1, {}), attention(host, host, host, {.causal = true}),
                    {.roundings = epsilon(bf16) / epsilon(f32), .scale = 1}));
  EXPECT_TRUE(equal(select(out, 0, -1), select(out, 0, 0)));
}

}  // namespace
}  // namespace snug::test
