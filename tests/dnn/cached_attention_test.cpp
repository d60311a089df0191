#include <snug/snug.h>

#include <cmath>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

struct Case {
  DType dtype = f32;
  std::vector<double> positions = {5, 0};
  int64_t heads = 4, key_heads = 2, tokens = 1, capacity = 12, size = 16, value_size = size;
  bool rotates = true;

  /// q, k, v, the caches, the position and the frequencies. The caches hold NaN where they are not filled.
  std::vector<Tensor> inputs() const {
    const auto batch = std::ssize(positions);
    const auto added = [&](int64_t count, int64_t width) {
      return transpose(sample({batch, tokens, count, width}, dtype, {-2, 2}), 1, 2);
    };
    std::vector all = {added(heads, size), added(key_heads, size), added(key_heads, value_size)};
    on_reference([&] {
      for (const int64_t width : {size, value_size}) {
        all.push_back(sample({batch, key_heads, capacity, width}, dtype));
        for (int64_t i = 0; i < batch; ++i)
          slice(select(all.back(), 0, i), 1, static_cast<int64_t>(positions[i]), {}).assign(NAN);
      }
      all.push_back(tensor_of(positions, i64).to(Device::cpu()));
    });
    all.push_back(sample({size / 2}, f32, {0, 1}));
    return all;
  }

  std::vector<Tensor> operator()(const std::vector<Tensor>& in) const {
    return {cached_attention(in[0], in[1], in[2], in[3], in[4], in[5],
                             {.rotary_frequencies = rotates ? in[6] : Tensor()})};
  }

  /// In 16 bits, a turned query may round the other way, and tensor cores round the weights.
  Tolerance tolerance() const {
    return {.roundings = 16 * epsilon(dtype) / epsilon(compute_dtype(dtype)) + 64};
  }
};

TEST(CachedAttentionReference, IsAttentionOverTheFilledRows) {
  const Case c{.dtype = f64, .positions = {5}, .tokens = 3};
  const std::vector<Tensor> in = c.inputs();
  const auto turned = [&](const Tensor& x) { return nn::rotary_embedding(x, arange(3) + 5, in[6]); };
  const Tensor keys = concat({slice(in[3], 2, 0, 5), turned(in[1])}, 2);
  const Tensor values = concat({slice(in[4], 2, 0, 5), in[2]}, 2);
  EXPECT_TRUE(close(c(in)[0], attention(turned(in[0]), keys, values, {.causal = true})));
  EXPECT_TRUE(close(in[3], pad(keys, {{0, 4}, {0, 0}}, NAN)));
  EXPECT_TRUE(equal(in[4], pad(values, {{0, 4}, {0, 0}}, NAN)));
}

class CachedAttention : public ModeTest {
 protected:
  static testing::AssertionResult holds(const Case& c) {
    return list_matches_reference(c, c.inputs(), c.tolerance());
  }
};
SNUG_RUN_IN(CachedAttention, kernel_modes);

TEST_P(CachedAttention, DecodesOneToken) {
  EXPECT_TRUE(holds({.positions = {5, 0, 11}}));
  EXPECT_TRUE(holds({.dtype = bf16, .size = 80, .rotates = false}));
}

TEST_P(CachedAttention, SplitsALongCache) {
  EXPECT_TRUE(holds({.positions = {2999, 3, 1024}, .capacity = 3000}));
}

TEST_P(CachedAttention, SharesKeysAmongHeadsInALargeBatch) {
  EXPECT_TRUE(
      holds({.positions = std::vector(32, 70.0), .heads = 12, .key_heads = 4, .capacity = 80, .size = 128}));
}

TEST_P(CachedAttention, GivesTheHeadsOfALargeCacheToTensorCores) {
  EXPECT_TRUE(holds(
      {.dtype = bf16, .positions = {700, 3}, .heads = 8, .key_heads = 2, .capacity = 16384, .size = 128}));
  // The decoding kernel's tensor cores do not take this size, so it goes to the tiled kernel.
  EXPECT_TRUE(holds(
      {.dtype = bf16, .positions = {700, 3}, .heads = 8, .key_heads = 2, .capacity = 22'000, .size = 96}));
}

TEST_P(CachedAttention, DecodesGroupsOfHeadsOnTensorCores) {
  EXPECT_TRUE(holds({.dtype = bf16,
                     .positions = {299, 0, 16, 41},
                     .heads = 14,
                     .key_heads = 2,
                     .capacity = 300,
                     .size = 128}));
  EXPECT_TRUE(
      holds({.dtype = f16, .positions = {99, 33}, .heads = 16, .key_heads = 1, .capacity = 100, .size = 64}));
}

TEST_P(CachedAttention, AddsAChunk) {
  EXPECT_TRUE(holds({.dtype = f16, .positions = {0, 61}, .tokens = 70, .capacity = 131}));
  EXPECT_TRUE(holds({.size = 6, .value_size = 3}));
}

TEST_P(CachedAttention, WritesNothingForATokenOutsideTheCache) {
  for (const auto& [tokens, position] : {std::pair(1, 12), {1, -1}, {3, 10}}) {
    const Case c{
        .positions = {4}, .tokens = tokens, .size = tokens == 1 ? 16 : 6, .value_size = tokens == 1 ? 16 : 3};
    const std::vector<Tensor> before = c.inputs();
    std::vector<Tensor> in = mirror(before, device());
    in[5] = tensor_of({static_cast<double>(position)}, i64);
    EXPECT_TRUE(throws<IndexError>([&] { call_list(c, in)[0].to_vector<float>(); },
                                   {"cached_attention", std::to_string(position + tokens - 1), "12"}));
    EXPECT_TRUE(equal(in[3], before[3]));
    EXPECT_TRUE(equal(in[4], before[4]));
  }
}

TEST(CachedAttentionChecks, NameWhatIsWrong) {
  const auto with = [](size_t i, const Tensor& t) {
    std::vector<Tensor> in = Case{}.inputs();
    in[i] = t;
    if (!t.defined()) in[i] = in[3];
    return [in] { Case{}(in); };
  };
  EXPECT_TRUE(throws<TypeError>(with(3, zeros({2, 2, 12, 16}, f16)), {"dtypes"}));
  EXPECT_TRUE(throws<ShapeError>(with(3, zeros({2, 12, 16})), {"lengths"}));
  EXPECT_TRUE(throws<ShapeError>(with(4, zeros({2, 2, 11, 16})), {"12", "11"}));
  EXPECT_TRUE(throws<Error>(with(4, {}), {"overlap"}));
  EXPECT_TRUE(throws<TypeError>(with(5, zeros({})), {"position"}));
  EXPECT_TRUE(throws<ShapeError>(with(5, zeros({3}, i64)), {"position"}));
  EXPECT_TRUE(throws<ShapeError>(with(6, zeros({16})), {"frequencies"}));
  EXPECT_TRUE(throws<TypeError>(with(6, zeros({8}, c64)), {"frequencies", "c64"}));
}

TEST(CachedAttentionKernels, CompileForEveryArchitecture) {
  SNUG_NEEDS_NVRTC();
  const auto work = [] {
    for (const Case& c : {Case{.dtype = bf16, .size = 64}, Case{.dtype = f16, .tokens = 2}}) c(c.inputs());
  };
  EXPECT_EQ(compile_kernels(work), 12);
}

}  // namespace
}  // namespace snug::test
