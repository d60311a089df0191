#include <snug/snug.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "finite_differences.h"

namespace snug::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Classes below `classes`, with every fifth ignored.
Tensor sample_labels(const Shape& shape, int64_t classes, DType dtype = i64) {
  std::vector<double> labels = sample(shape, i64, {0, static_cast<double>(classes)}).to_vector<double>();
  for (size_t i = 4; i < labels.size(); i += 5) labels[i] = -100;
  return tensor_of(labels, shape, dtype);
}

auto loss_and_gradient(const CrossEntropyOptions& options = {}) {
  return [options](const Tensor& logits, const Tensor& labels) {
    const auto [loss, grads] =
        value_and_grad([&] { return cross_entropy(logits, labels, options); }, {logits});
    return std::tuple(loss, grads[0]);
  };
}

auto head(const LinearCrossEntropyOptions& options) {
  return [options](const Tensor& x, const Tensor& weight, const Tensor& labels) {
    const auto [loss, grads] =
        value_and_grad([&] { return linear_cross_entropy(x, weight, labels, options); }, {x, weight});
    return std::tuple(loss, grads[0], grads[1]);
  };
}

SNUG_SUITE(LossOptions, eager_and_captured);

TEST_P(LossOptions, AgreeWithThePlainCrossEntropy) {
  const auto step = [](const Tensor& logits, const Tensor& labels) {
    const auto [loss, grads] = value_and_grad(
        [&] { return nn::weighted_cross_entropy(logits, labels, full({70}, 3.0, f64)); }, {logits});
    const auto [plain, grad] = loss_and_gradient()(logits, labels);
    const Tensor total = cross_entropy(logits, labels, {.reduction = nn::Reduction::sum});
    return stack({abs(loss - plain), max(abs(grads[0] - grad)), abs(total / 8 - plain)});
  };
  EXPECT_TRUE(
      has_values(call(step, sample({2, 5, 70}, f64).to(device()), sample_labels({2, 5}, 70).to(device())),
                 {0, 0, 0}, {.scale = 8}));
}

TEST_P(LossOptions, KeepIgnoredRowsAndRuledOutClassesFromTheGradient) {
  const Tensor logits = tensor_of({0, -infinity, 0, NAN, NAN, NAN}, {2, 3}).to(device());
  const auto with = [&](const std::vector<double>& labels) {
    return call(loss_and_gradient({.reduction = nn::Reduction::sum}), logits,
                tensor_of(labels, {2}, i64).to(device()));
  };
  const auto [loss, grad] = with({0, -100});
  EXPECT_TRUE(has_values(loss, {std::log(2)}));
  EXPECT_TRUE(has_values(grad, {-0.5, 0, 0.5, 0, 0, 0}));
  for (const double bad : {-1, 3})
    EXPECT_TRUE(throws<IndexError>([&] { std::get<0>(with({bad, -100})).item<float>(); }, {"cross_entropy"}));
}

// The values are PyTorch's.
TEST_P(LossOptions, WeighAndReduce) {
  const auto step = [](const Tensor& x, const Tensor& y) {
    const Tensor weight = arange(2, f32) + 2, labels = arange(2);
    return stack({nn::weighted_cross_entropy(x, labels, weight, {.label_smoothing = 0.2}), nn::mse_loss(x, y),
                  nn::l1_loss(x, y, nn::Reduction::sum),
                  nn::binary_cross_entropy(sigmoid(x), y, {.weight = weight}),
                  nn::binary_cross_entropy_with_logits(x, y, {.weight = weight, .pos_weight = flip(weight)}),
                  nn::kl_div(x, log(y), {.log_target = true})});
  };
  EXPECT_TRUE(has_values(call(step, tensor_of({1, -2, 0.5, 3}, {2, 2}).to(device()),
                              tensor_of({0.25, 0.75, 1, 0.5}, {2, 2}).to(device())),
                         {0.34616273, 3.65625000, 6.50000000, 3.15030586, 4.91731553, -0.41472718}));
}

TEST(LossErrors, NameTheBadOption) {
  const Tensor x = zeros({4, 1}), labels = zeros({4}, i64);
  EXPECT_TRUE(throws<ShapeError>([&] { nn::mse_loss(x, zeros({4})); }, {"mse_loss", "(4, 1)", "(4,)"}));
  EXPECT_TRUE(throws<TypeError>([&] { nn::l1_loss(labels, labels); }, {"l1_loss", "i64"}));
  EXPECT_TRUE(throws<Error>([&] { nn::huber_loss(x, x, {.delta = 0}); }, {"delta"}));
  EXPECT_TRUE(throws<Error>([&] { cross_entropy(x, labels, {.label_smoothing = 2}); }, {"label_smoothing"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::weighted_cross_entropy(x, labels, zeros({4})); },
                                 {"weight", "1 classes"}));
}

int64_t count_kernels(const Plan& planned, std::string_view word) {
  return std::ranges::count_if(
      planned.kernels, [&](const PlannedKernel& k) { return k.name.find(word) != std::string::npos; });
}

SNUG_SUITE(CrossEntropy, every_mode);

TEST_P(CrossEntropy, AveragesOverTheLabelsThatCount) {
  // The probabilities are (1/4, 3/4, 0) and (1/2, 1/4, 1/4). The middle row is ignored.
  const Tensor logits =
      tensor_of({0, std::log(3.0), -infinity, 7, 8, 9, 1000 + std::log(2.0), 1000, 1000}, {3, 3}, f64);
  const auto [loss, gradient] = call(loss_and_gradient(), logits, tensor_of({1, -100, 2}, i64));
  const Tolerance near_1000{.scale = 1000};
  EXPECT_TRUE(has_values(loss, {(std::log(4.0 / 3) + std::log(4.0)) / 2}, near_1000));
  EXPECT_TRUE(has_values(gradient, {0.125, -0.125, 0, 0, 0, 0, 0.25, 0.125, -0.375}, near_1000));
}

TEST_P(CrossEntropy, IsZeroIfEveryLabelIsIgnored) {
  const auto [loss, gradient] =
      call(loss_and_gradient({.ignore_index = 1}), tensor_of({3, 4}), tensor_of({1}, {}, u8));
  EXPECT_TRUE(has_values(loss, {0}));
  EXPECT_TRUE(has_values(gradient, {0, 0}));
}

TEST_P(CrossEntropy, KeepsTheSmallTermsOfAConfidentRow) {
  for (const auto& [dtype, gap] : {std::pair{f32, 18.0}, {bf16, 18.0}, {f64, 40.0}}) {
    const auto [loss, gradient] =
        call(loss_and_gradient(), tensor_of({64, 64 - gap, 64 - gap}, dtype), tensor_of({0}, {}, i64));
    const double rare = std::exp(-gap);
    EXPECT_TRUE(has_values(loss, {2 * rare})) << dtype_name(dtype);
    EXPECT_TRUE(has_values(gradient, {-2 * rare, rare, rare})) << dtype_name(dtype);
  }
}

TEST_P(CrossEntropy, TakesLargeOffsetsAndAnIgnoredRowThatIsAllMasked) {
  const auto [loss, gradient] = call(
      loss_and_gradient(), tensor_of({-1e9, -1e9, -infinity, -infinity}, {2, 2}), tensor_of({1, -100}, i64));
  EXPECT_TRUE(has_values(loss, {std::log(2.0)}));
  EXPECT_TRUE(has_values(gradient, {0.5, -0.5, 0, 0}));
}

TEST_P(CrossEntropy, MatchesTheReferenceOnLongStridedRows) {
  EXPECT_TRUE(matches_reference(loss_and_gradient(), {transpose(sample({3, 2, 5003}, bf16, {-8, 8}), 0, 1),
                                                      sample_labels({2, 3}, 5003, i32)}));
}

TEST_P(CrossEntropy, ReportsABadLabel) {
  for (const double label : {3, -1}) {
    const auto bad = [&] {
      call(loss_and_gradient(), zeros({2, 3}), tensor_of({0, label}, i64));
      synchronize();
    };
    EXPECT_TRUE(throws<IndexError>(bad, {"cross_entropy", fmt::format("index {} ", label)}));
  }
}

struct Losses : GradientTest {};
SNUG_RUN_IN(Losses, eager_and_captured);

TEST_P(Losses, GradientsMatchFiniteDifferences) {
  const auto plain = [](const std::vector<Tensor>& in) { return cross_entropy(in[0], in[1]); };
  EXPECT_TRUE(gradients_match(plain, {sample({2, 3, 4}, f64), sample_labels({2, 3}, 4)}));
  const auto tiled = [](const std::vector<Tensor>& in) {
    return linear_cross_entropy(in[0], in[1], in[2], {.classes = 4, .tile_rows = 4});
  };
  EXPECT_TRUE(
      gradients_match(tiled, {sample({2, 5, 3}, f64), sample({5, 3}, f64), sample_labels({2, 5}, 4)}));
}

TEST_P(Losses, TheTiledHeadEqualsThePlainOneInF64) {
  const Tensor labels = sample_labels({300}, 131);
  const auto plain = [&](const Tensor& x, const Tensor& weight) {
    const auto loss = [&] {
      return cross_entropy(matmul(x, transpose(slice(weight, 0, 0, 131))), labels.to(x.device()));
    };
    return value_and_grad(loss, {x, weight});
  };
  for (const auto& [compute, weights] : {std::pair{f32, f32}, {bf16, f32}, {f16, f16}}) {
    const Tensor x = sample({300, 24}, compute);
    const Tensor weight = sample({136, 24}, compute, {-0.5, 0.5}).to(weights);
    const auto [loss, d_x, d_weight] =
        call(head({.classes = 131, .tile_rows = 128}), x.to(device()), weight.to(device()), labels);
    const ValueAndGrad expected = plain(x.to(f64), weight.to(f64));
    // The logits and their gradients are each rounded to the compute dtype.
    const Tolerance tolerance{.roundings = 64 + 4 * epsilon(compute) / epsilon(f32)};
    EXPECT_TRUE(close(loss, expected.value, tolerance));
    EXPECT_TRUE(close(d_x, expected.grads[0], tolerance));
    EXPECT_TRUE(close(d_weight, expected.grads[1], tolerance));
    EXPECT_TRUE(equal(slice(d_weight, 0, 131, {}), zeros({5, 24}, weights)));
  }
}

TEST_P(Losses, TheGradientOfAnF16HeadMayOverflowBeforeItsMean) {
  // Each of 4,096 rows adds 32 * (1/8 - 1) for class 0, and 32 / 8 for the others.
  for (const int64_t tile_rows : {4096, 1024}) {
    const auto [loss, d_x, d_weight] =
        call(head({.tile_rows = tile_rows, .wide_weight_gradient = false}), full({4096, 16}, 32, f16),
             zeros({8, 16}, f16), zeros({4096}, i64));
    EXPECT_TRUE(has_values(select(d_weight, 1, 0), {-28, 4, 4, 4, 4, 4, 4, 4})) << tile_rows;
  }
}

TEST_P(Losses, ALossScaleSavesTheRareClassesOfAnF16Head) {
  // Class 1 has the probability e^-18, which is 0 in f16.
  const auto step = [](const Tensor& x, const Tensor& weight, const Tensor& labels) {
    return value_and_grad([&] { return linear_cross_entropy(x, weight, labels) * 32768; }, {x, weight}).grads;
  };
  const double scaled = 32768 * std::exp(-18.0);
  for (const DType dtype : {f32, f16}) {
    const std::vector<Tensor> grads =
        call(step, ones({1, 2}, f16), tensor_of({0, 0, -9, -9}, {2, 2}, dtype), zeros({1}, i64));
    const Tolerance rounded_logits{.roundings = epsilon(f16) / epsilon(f32), .scale = 0};
    EXPECT_TRUE(has_values(grads[0], {-9 * scaled, -9 * scaled}, rounded_logits));
    EXPECT_TRUE(has_values(grads[1], {-scaled, -scaled, scaled, scaled}, rounded_logits));
  }
}

TEST_P(Losses, ALabelInThePaddingIsBad) {
  const auto bad = [&] {
    call(head({.classes = 6}), zeros({2, 4}), zeros({8, 4}), tensor_of({5, 6}, i64));
    synchronize();
  };
  EXPECT_TRUE(throws<IndexError>(bad, {"linear_cross_entropy", "index 6"}));
}

TEST(LossPlan, ReadsTheLogitsInOneKernel) {
  const Plan planned = plan(loss_and_gradient(), Spec{{512, 50304}, bf16}, Spec{{512}, i64});
  // The labels are counted, the rows are done, and their losses are added.
  ASSERT_EQ(planned.kernels.size(), 3);
  EXPECT_NE(planned.kernels[1].name.find("cross_entropy_backward"), std::string::npos)
      << planned.kernels[2].name;
}

TEST(LossPlan, AHeadOf128256WordsTakesThreeProductsATileIn6GiB) {
  const Spec x{{32768, 4096}, bf16};
  const Spec weight{{128256, 4096}, bf16};
  const Spec labels{{32768}, i64};
  const Plan training = plan(head({}), x, weight, labels);
  EXPECT_EQ(count_kernels(training, "matmul"), 3 * 8);
  EXPECT_LT(training.peak, 6_GiB);
  EXPECT_LT(plan(head({.wide_weight_gradient = false}), x, weight, labels).peak, 4_GiB);

  const auto loss = [](const Tensor& a, const Tensor& w, const Tensor& y) {
    return linear_cross_entropy(a, w, y);
  };
  const Plan evaluation = plan(loss, x, weight, labels);
  EXPECT_EQ(count_kernels(evaluation, "matmul"), 8);
  EXPECT_LT(evaluation.arena, 1100_MiB);
}

TEST(LossErrors, NameTheCause) {
  const Tensor x = empty({4, 3});
  const Tensor labels = zeros({4}, i64);
  EXPECT_TRUE(throws<TypeError>([&] { cross_entropy(x, empty({4})); }, {"labels", "f32"}));
  EXPECT_TRUE(throws<TypeError>([&] { cross_entropy(empty({4, 3}, i32), labels); }, {"logits", "i32"}));
  EXPECT_TRUE(throws<ShapeError>([&] { cross_entropy(transpose(x), labels); }, {"(4,)", "(3, 4)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { cross_entropy(empty({4, 0}), labels); }, {"no classes"}));
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        linear_cross_entropy(x, empty({3, 9}), labels);
      },
      {"(classes, width)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { linear_cross_entropy(x, x, labels, {.classes = 5}); }, {"5 classes"}));
  EXPECT_TRUE(throws<Error>([&] { linear_cross_entropy(x, x, labels, {.tile_rows = 0}); }, {"tile_rows"}));
}

}  // namespace
}  // namespace snug::test
