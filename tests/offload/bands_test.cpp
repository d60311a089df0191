// One image that is too large for its budget.

#include <snug/snug.h>

#include <algorithm>
#include <array>

#include "support/fixtures.h"

namespace snug::test {
namespace {

bool has_bands(const Plan& plan) {
  return std::ranges::any_of(plan.measures, [](const Measure& measure) {
    return measure.description.find("bands") != std::string::npos;
  });
}

int64_t launches_of(const Plan& plan) {
  int64_t launches = 0;
  for (const PlannedKernel& kernel : plan.kernels) launches += kernel.runs;
  return launches;
}

bool has_loop_of_bands(const Plan& plan) {
  return std::ranges::any_of(plan.kernels, [](const PlannedKernel& kernel) {
    return kernel.name.starts_with("bands of") && kernel.implementation == "unrolled";
  });
}

/// Far more channels in the middle than at the ends.
auto hourglass(DType dtype, int64_t channels, Device device) {
  seed(1);
  return [up = randn({channels, 8, 3, 3}, dtype, device) / 8, bias = randn({channels}, dtype, device),
          down = randn({8, channels, 3, 3}, dtype, device) / 16](const Tensor& x) {
    return conv2d(relu(conv2d(x, up, bias, {.padding = 1})), down, {}, {.padding = 1});
  };
}

TEST(BandPlans, FitTwoConvolutionsInAnEighthOfWhatLiesBetweenThem) {
  const Plan planned =
      plan({.budget = 256_MiB}, hourglass(bf16, 256, Device::meta()), Spec{{1, 8, 2048, 2048}, bf16});
  EXPECT_TRUE(planned.fits() && has_bands(planned)) << to_string(planned);
  EXPECT_EQ(planned.host_peak, 0);
}

/// A layer between two convolutions, which keeps the 32 channels.
struct Middle {
  const char* name;
  Tensor (*layer)(const Tensor&);
};

Tensor ones_like_a_kernel(const Tensor& h, int64_t taps) {
  return full({32, 32, taps, taps}, 0.01, h.dtype(), h.device());
}

constexpr std::array<Middle, 11> middles = {{
    {"relu", [](const Tensor& h) { return relu(h); }},
    {"norm", [](const Tensor& h) { return silu(nn::group_norm(h, 4)); }},
    {"max_pool", [](const Tensor& h) { return nn::max_pool2d(h, 3, {.stride = 2, .padding = 1}); }},
    {"avg_pool", [](const Tensor& h) { return sin(nn::avg_pool2d(h, 3, {.stride = 1, .padding = 1})); }},
    {"valid_stride",
     [](const Tensor& h) { return tanh(conv2d(h, ones_like_a_kernel(h, 4), {}, {.stride = 3})); }},
    {"transposed",
     [](const Tensor& h) { return nn::conv_transpose2d(h, ones_like_a_kernel(h, 3), {}, {.stride = 2}); }},
    {"nearest", [](const Tensor& h) { return nn::interpolate(h, {.scale_factor = 3}); }},
    {"bilinear",
     [](const Tensor& h) {
       return nn::interpolate(h, {.scale_factor = 2, .mode = nn::Interpolation::bilinear});
     }},
    {"aligned_corners",
     [](const Tensor& h) {
       return nn::interpolate(
           h, {.scale_factor = 2, .mode = nn::Interpolation::bilinear, .align_corners = true});
     }},
    {"smoothed",
     [](const Tensor& h) {
       return nn::avg_pool2d(nn::interpolate(h, {.scale_factor = 2}), 3, {.stride = 1, .padding = 1});
     }},
    {"positions",
     [](const Tensor& h) { return h * cos(reshape(arange(h.size(), h.device()), h.shape()).to(h.dtype())); }},
}};

/// The gradients of both convolutions' weights.
auto training_around(const Middle& middle, DType dtype, Device device) {
  seed(1);
  return [middle, up = randn({32, 2, 3, 3}, dtype, device) / 4,
          down = randn({2, 32, 3, 3}, dtype, device) / 16](const Tensor& x) {
    const auto loss = [&] {
      return mean(square(conv2d(middle.layer(conv2d(x, up, {}, {.padding = 1})), down, {}, {.padding = 1})));
    };
    return value_and_grad(loss, {up, down}).grads;
  };
}

TEST(BandPlans, ListAsManyKernelsForManyBandsAsForFew) {
  for (const Middle& middle : middles) {
    for (const int64_t rows : {4096, 4099}) {
      SCOPED_TRACE(fmt::format("{} on {} rows", middle.name, rows));
      const auto step = training_around(middle, f32, Device::meta());
      const Spec image{{1, 2, rows, 1024}};
      const Plan finest = plan({.budget = 0}, step, image);
      EXPECT_TRUE(has_loop_of_bands(finest));
      EXPECT_LT(finest.peak, finest.unconstrained_peak / 5);
      // The first round, the loop's body, and those at the far edge.
      EXPECT_LT(std::ssize(finest.kernels), launches_of(finest) / 12) << to_string(finest);
    }
  }
}

TEST(BandPlans, StayFineThroughResamplingsByOddRatios) {
  const Tensor first = empty({16, 1, 3, 3}, Device::meta()), same = empty({16, 16, 3, 3}, Device::meta());
  // The cycles of several do not meet within the image.
  for (const auto& [ratio, layers] : {std::pair{2.337, 1}, {0.97, 1}, {0.7, 3}, {1.1, 4}, {0.93, 20}}) {
    const auto step = [&, factor = ratio, count = layers](const Tensor& x) {
      Tensor h = conv2d(x, first, {}, {.padding = 1});
      for (int i = 0; i < count; ++i) {
        h = nn::interpolate(h, {.scale_factor = {factor, 1}, .mode = nn::Interpolation::bilinear});
        h = conv2d(h, same, {}, {.padding = 1});
      }
      return mean(h);
    };
    const Plan finest = plan({.budget = 0}, step, Spec{{1, 1, 8192, 256}});
    EXPECT_LT(finest.arena, finest.unconstrained_peak / 16) << ratio;
  }
}

/// A residual block that halves the channels of a wide image, so the two that it makes are as large together.
/// Nothing can be computed again if it `changes_weights` once it has used them.
auto narrowing_block(int64_t channels, DType dtype, Device device, bool changes_weights) {
  seed(1);
  const auto convolution = [&](int64_t outputs, int64_t inputs, int64_t taps) {
    return [=, w = randn({outputs, inputs, taps, taps}, dtype, device) / 8](const Tensor& h) {
      Tensor result = conv2d(h, w, {}, {.padding = taps / 2});
      if (changes_weights) w.assign(-w);
      return result;
    };
  };
  return [first = convolution(2 * channels, 2, 3), narrow = convolution(channels, 2 * channels, 3),
          same = convolution(channels, channels, 3),
          projection = convolution(channels, 2 * channels, 1)](const Tensor& x) {
    const auto activate = [](const Tensor& h) { return silu(nn::group_norm(h, 4)); };
    const Tensor wide = first(x), branch = same(activate(narrow(activate(wide))));
    return mean(branch + projection(wide), 1);
  };
}

bool recomputes(const Plan& plan) {
  return std::ranges::count(plan.measures, Measure::Kind::recompute, &Measure::kind) > 0;
}

TEST(BandPlans, FreeAnImageAsTheNextIsMadeOrElseComputeItAgain) {
  // The wide image takes 1 GiB.
  for (const int64_t budget : {1300_MiB, 300_MiB}) {
    const auto block = narrowing_block(16, f64, Device::meta(), /*changes_weights=*/budget > 1_GiB);
    const Plan planned = plan({.budget = budget}, block, Spec{{1, 2, 2048, 2048}, f64});
    EXPECT_TRUE(planned.fits() && has_loop_of_bands(planned)) << to_string(planned);
    EXPECT_EQ(recomputes(planned), budget < 1_GiB) << to_string(planned);
  }
}

TEST(BandPlans, KeepAWorkspaceInAnyBudgetWithRoomForOne) {
  const Tensor weight = empty({64, 3, 3, 64}, bf16, Device::meta());
  const auto step = [&](const Tensor& x) {
    Tensor h = moveaxis(x, -1, 1);
    for (int i = 0; i < 3; ++i)
      h = silu(nn::group_norm(conv2d(h, moveaxis(weight, -1, 1), {}, {.padding = 1}), 8));
    return mean(h);
  };
  const Spec image{{1, 1024, 1024, 64}, bf16};
  const int64_t least = plan({.budget = 0}, step, image).peak;
  for (const int64_t spare : {4_MiB, 16_MiB, 64_MiB}) {
    const Plan planned = plan({.budget = least + spare}, step, image);
    EXPECT_TRUE(planned.fits());
    EXPECT_GT(std::ranges::count(planned.buffers, PlannedBuffer::Role::workspace, &PlannedBuffer::role), 0);
    for (const Measure& measure : planned.measures)
      EXPECT_FALSE(measure.description.ends_with("workspace to 0 B.")) << spare;
  }
}

TEST(BandPlans, StreamTheGradientThroughThemToo) {
  const Tensor up = empty({256, 8, 3, 3}, bf16, Device::meta()),
               down = empty({8, 256, 3, 3}, bf16, Device::meta());
  const auto step = [&](const Tensor& x) {
    const auto loss = [&] {
      return mean(square(conv2d(relu(conv2d(x, up, {}, {.padding = 1})), down, {}, {.padding = 1})));
    };
    return value_and_grad(loss, {up, down}).grads;
  };
  const Plan planned = plan({.budget = 512_MiB}, step, Spec{{1, 8, 2048, 2048}, bf16});
  EXPECT_TRUE(planned.fits() && has_bands(planned)) << to_string(planned);
  EXPECT_EQ(std::ranges::count(planned.measures, Measure::Kind::recompute, &Measure::kind), 0);
}

TEST(BandPlans, GoThroughNormsPoolsAndSignalsWithNoHostMemory) {
  const Tensor up = empty({256, 8, 3, 3}, bf16, Device::meta()),
               down = empty({8, 256, 3, 3}, bf16, Device::meta());
  const auto around = [&](Tensor (*middle)(const Tensor&), const Shape& shape) {
    const auto step = [&](const Tensor& x) {
      const auto loss = [&] {
        return mean(square(conv2d(middle(conv2d(x, up, {}, {.padding = 1})), down, {}, {.padding = 1})));
      };
      return value_and_grad(loss, {up, down}).grads;
    };
    const Plan planned = plan({.budget = 512_MiB}, step, Spec{shape, bf16});
    return testing::AssertionResult(planned.fits() && has_bands(planned)) << to_string(planned);
  };
  EXPECT_TRUE(around([](const Tensor& h) { return silu(nn::group_norm(h, 32)); }, {1, 8, 2048, 2048}));
  EXPECT_TRUE(around([](const Tensor& h) { return nn::max_pool2d(h, 2); }, {1, 8, 2048, 2048}));
  EXPECT_TRUE(around([](const Tensor& h) { return relu(h); }, {1, 8, 1, 1 << 22}));
}

TEST(BandPlans, CutAVolumeAndPassTwoToThe32) {
  const auto step = [](const Tensor& x) {
    const Tensor fine = nn::upsample_nearest(x, {2048, 2048, 2048});
    return mean(square(nn::avg_pool3d(exp(nn::avg_pool3d(fine, 3, {.stride = 1})), 3, {.stride = 1})));
  };
  const Plan planned = plan({.budget = 4_GiB}, step, Spec{{1, 1, 256, 256, 256}});
  EXPECT_GT(planned.unconstrained_peak, 30_GiB);
  EXPECT_TRUE(planned.fits() && has_bands(planned)) << to_string(planned);
}

auto in_least_budget(Device device, const auto& step, const Tensor& x, bool tunes = true) {
  PoolOptions options{.budget = 0, .conv_workspace = 0, .tune = tunes};
  options.budget = plan(options, step, x).peak;
  return Pool(device, options).capture(step, x);
}

SNUG_SUITE(Bands, captured_modes);

TEST_P(Bands, OfChannelsLastGiveTheWholeImage) {
  const auto step = hourglass(bf16, 64, device());
  const Tensor x = sample({1, 8, 61, 16}, bf16).to(device());
  PoolOptions options{.conv_workspace = 0};
  const Plan free = plan(options, step, x);
  options.budget = free.peak - free.arena * 2 / 3;
  const auto graph = Pool(device(), options).capture(step, x);
  EXPECT_TRUE(has_bands(graph.plan()));
  EXPECT_TRUE(verify(graph, {x}, {.each_kernel = true}).ok());
}

TEST_P(Bands, InALoopGiveTheGradientsOfTheWholeImage) {
  for (const Middle& middle : middles) {
    SCOPED_TRACE(middle.name);
    const auto step = training_around(middle, f64, device());
    const Tensor x = sample({1, 2, 67, 5}, f64).to(device());
    const auto graph = in_least_budget(device(), step, x, /*tunes=*/false);
    EXPECT_TRUE(has_loop_of_bands(graph.plan()));
    EXPECT_TRUE(verify(graph, x).ok());
  }
}

TEST_P(Bands, OfOneImageMayLieWhereThoseOfAnotherDid) {
  const Tensor x = sample({1, 2, 131, 8}, f64).to(device());
  const int64_t wide = 8 * x.nbytes();
  for (const int64_t arena : {wide * 7 / 5, wide / 2}) {
    const auto block = narrowing_block(8, f64, device(), /*changes_weights=*/arena > wide);
    PoolOptions options{.conv_workspace = 0, .tune = false};
    const Plan free = plan(options, block, x);
    options.budget = free.peak - free.arena + arena;
    const auto graph = Pool(device(), options).capture(block, x);
    EXPECT_TRUE(has_loop_of_bands(graph.plan()));
    EXPECT_EQ(recomputes(graph.plan()), arena < wide) << to_string(graph.plan());
    EXPECT_TRUE(verify(graph, x).ok());
  }
}

TEST_P(Bands, OfUnequalSizesGoThroughSeveralOddRatiosAndANorm) {
  const Tensor w = sample({16, 2, 3, 3}, f64).to(device()), x = sample({1, 2, 90, 8}, f64).to(device());
  const auto step = [&](const Tensor& image) {
    Tensor h = conv2d(image, w, {}, {.padding = 1});
    for (const double factor : {0.93, 1.1, 0.7})
      h = nn::group_norm(
          nn::interpolate(sin(h), {.scale_factor = {factor, 1}, .mode = nn::Interpolation::bilinear}), 4);
    return sum(h * h, 1);
  };
  const auto graph = in_least_budget(device(), step, x, /*tunes=*/false);
  EXPECT_TRUE(has_bands(graph.plan()));
  EXPECT_TRUE(verify(graph, x).ok());
}

// The gradient of a minimum goes to the element that equals it, so a convolution must repeat its roundings.
TEST_P(Bands, ThatAreComputedAgainHaveTheSameBits) {
  const Tensor first = sample({16, 2, 3, 1}, f64).to(device()),
               second = sample({16, 16, 3, 1}, f64).to(device()) / 4;
  for (const int64_t rows : {102, 115}) {
    const Tensor x = sample({1, 2, rows, 3}, f64).to(device());
    const auto step = [&](const Tensor& image) {
      const auto conv = [](const Tensor& t, const Tensor& w) {
        return tanh(conv2d(t, w, {}, {.padding = {1, 0}}));
      };
      const auto loss = [&] {
        const Tensor h = conv(conv(image, first), second);
        return mean(square(conv(h - min(h, 2, true), second)));
      };
      return value_and_grad(loss, {first, second}).grads;
    };
    PoolOptions options{.budget = 0, .conv_workspace = 0, .tune = false};
    const Plan least = plan(options, step, x);
    for (const int64_t spare : {0, 1, 2}) {
      options.budget = least.peak + spare * least.arena / 4;
      const auto graph = Pool(device(), options).capture(step, x);
      EXPECT_TRUE(has_bands(graph.plan()) && recomputes(graph.plan()));
      const Verification verified = verify(graph, x);
      EXPECT_TRUE(verified.ok()) << to_string(verified);
    }
  }
}

// So few rows are swept along their channels, through the same bytes of each period.
TEST_P(Bands, LetALaterPhaseReadTheTopRowsAlone) {
  const Tensor up = sample({16, 2, 3, 1}, f64).to(device()), wide = sample({128, 16, 3, 1}, f64).to(device());
  const Tensor down = sample({2, 128, 3, 1}, f64).to(device());
  const Tensor x = sample({1, 2, 96, 4}, f64).to(device()), y = sample({1, 2, 400, 4}, f64).to(device());
  const auto step = [&](const Tensor& a, const Tensor& b) {
    const auto conv = [](const Tensor& t, const Tensor& w) { return conv2d(t, w, {}, {.padding = {1, 0}}); };
    const Tensor h = conv(a, up), g = conv(b, up), total = mean(square(h)) + mean(square(g));
    up.assign(-up);  // So neither is computed again.
    const Tensor top = slice(h, 2, 0, 7) * total;
    return std::vector{top, mean(conv(tanh(conv(g / total, wide)), down))};
  };
  PoolOptions options{.conv_workspace = 0, .tune = false};
  const int64_t peak = plan(options, step, x, y).peak;
  for (const int64_t percent : {70, 40}) {
    options.budget = peak * percent / 100;
    const auto graph = Pool(device(), options).capture(step, x, y);
    EXPECT_TRUE(has_bands(graph.plan()));
    EXPECT_TRUE(verify(graph, x, y).ok());
  }
}

TEST_P(Bands, DrawTheRandomNumbersOfTheWholeImage) {
  const Tensor w = sample({32, 2, 3, 3}).to(device()), x = sample({1, 2, 67, 6}).to(device());
  const auto step = [&](const Tensor& image) {
    return sum(nn::dropout(conv2d(image, w, {}, {.padding = 1}), 0.5), 1);
  };
  const auto graph = in_least_budget(device(), step, x);
  EXPECT_TRUE(has_loop_of_bands(graph.plan()));
  EXPECT_TRUE(verify(graph, {x}, {.each_kernel = true}).ok());
}

TEST_P(Bands, AddUpAWeightsGradientWithoutRoundingTheirShares) {
  // The top half's share is past the range of f16, and the bottom half takes it back.
  const Tensor w = full({64, 8, 3, 3}, 1.0 / 64, f16), x = full({1, 8, 64, 16}, 64, f16);
  const Tensor signs = reshape(where(arange(64) < 32, 32, -32).to(f16), {64, 1});
  const auto step = [&](const Tensor& image) {
    const auto loss = [&] { return sum((relu(conv2d(image, w, {}, {.padding = 1})) * signs).to(f32)); };
    return value_and_grad(loss, {w}).grads[0];
  };
  const auto graph = in_least_budget(device(), step, x);
  EXPECT_TRUE(has_bands(graph.plan()));
  EXPECT_TRUE(equal(select(graph(x), 2, 1), zeros({64, 8, 3}, f16)));
}

/// A norm's statistics, and an attention's keys, are those of the whole image.
Tensor decoder(const Tensor& latents, const Tensor& w) {
  const Tensor tokens = expand_dims(transpose(flatten(latents, 2, 3)), 1);
  Tensor x = latents + reshape(transpose(attention(tokens, tokens, tokens)), latents.shape());
  for (int level = 0; level < 2; ++level) {
    x = conv2d(nn::interpolate(x, {.scale_factor = 2}), w, {}, {.padding = 1});
    x = x + conv2d(silu(nn::group_norm(x, 4)), w, {}, {.padding = 1});
  }
  return mean(nn::max_pool2d(x, 3, {.stride = 2, .padding = 1}), 1);
}

TEST_P(Bands, WaitForStatisticsOfTheWholeImageInEitherMemory) {
  const Tensor w = sample({16, 16, 3, 3}, f32, {-0.1, 0.1}).to(device());
  // It brightens downwards, so each band has statistics of its own.
  const Tensor latents = sample({1, 16, 16, 8}).to(device()) + reshape(arange(16, f32), {16, 1}) / 8;
  const auto step = [&](const Tensor& x) { return decoder(x, w); };
  PoolOptions options{.gemm_workspace = 0, .conv_workspace = 0};
  const Plan unfitted = plan(options, step, latents);
  const int64_t image = 16 * latents.nbytes(), fixed = unfitted.peak - unfitted.arena;
  for (const auto& [arena, host] : {std::pair{3 * image / 2, int64_t{0}}, {image / 2, 4 * image}}) {
    options.budget = fixed + arena;
    options.host_budget = host;
    const auto graph = Pool(device(), options).capture(step, latents);
    EXPECT_TRUE(has_bands(graph.plan()));
    EXPECT_EQ(graph.plan().host_arena > 0, host > 0);
    EXPECT_TRUE(verify(graph, latents).ok());
  }
}

}  // namespace
}  // namespace snug::test
