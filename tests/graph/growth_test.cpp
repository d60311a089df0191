// Memory and traffic that must grow no faster than a step's work. The `planning` benchmark has the times.

#include <snug/snug.h>

#include <random>
#include <utility>

#include "graph/random_program.h"
#include "ir/view_index.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor state(const Shape& shape) { return empty(shape, f32, Device::meta()); }

testing::AssertionResult takes_little_more_optimised(const detail::FlatStep& step,
                                                     const std::vector<StepInput>& inputs = {},
                                                     PoolOptions options = {}) {
  const Plan optimised = detail::plan_step(options, step, inputs);
  options.optimize = false;
  const int64_t plain = detail::plan_step(options, step, inputs).arena;
  return testing::AssertionResult(10 * optimised.arena <= 11 * plain)
         << "an arena of " << optimised.arena << " bytes, with " << optimised.peak - optimised.lower_bound
         << " in gaps, for " << plain;
}

TEST(Fusion, AddsAtMostATenthToTheArenaOfRandomPrograms) {
  using Kind = RandomProgram::Kind;
  for (const Kind kind : {Kind::integers, Kind::gradients, Kind::spectra, Kind::pointwise}) {
    for (unsigned seed = first_seed();
         seed < first_seed() + program_count(kind == Kind::pointwise ? 40 : 300); ++seed) {
      const Tensors inputs = RandomProgram(kind, seed).inputs();
      // A library's workspace would dwarf these tensors, so half of the programs have none.
      const PoolOptions options =
          seed / 4 % 2 == 0 ? PoolOptions{} : PoolOptions{.gemm_workspace = 0, .fft_workspace = 0};
      EXPECT_TRUE(holds_for({kind, seed}, [&](const RandomProgram& program) {
        return takes_little_more_optimised(program.step(), {inputs.begin(), inputs.end()}, options);
      }));
    }
  }
}

TEST(Fusion, DoesNotKeepATensorAliveForAPartOfIt) {
  const std::vector<std::function<Tensor(const Tensor&)>> parts = {
      [](const Tensor& h) { return clone(select(h, 1, 0)); },
      [](const Tensor& h) { return clone(slice(h, 0, 0, 1)); },
      [](const Tensor& h) { return select(h, 2, 1) * 2; },
      [](const Tensor& h) { return take(h, arange(2, h.device()), 1); }};
  for (const Shape& shape : {Shape{8, 2048, 1024}, Shape{8, 16, 32}}) {
    const Tensor w = state({shape[2], shape[2]});
    for (const auto& part : parts) {
      const auto step = [&](Tensors& in) {
        Tensors kept;
        for (int layer = 0; layer < 80; ++layer) kept.push_back(part(in[0] = matmul(tanh(in[0]), w)));
        return Tensors{stack(kept)};
      };
      EXPECT_TRUE(takes_little_more_optimised(step, {Spec{shape}}, {.gemm_workspace = 0}));
    }
  }
}

/// Ten iterations of conjugate gradients, on a grid of 8 MiB.
Plan solver_plan(const std::function<Tensor(const Tensor&)>& sum_of_neighbours) {
  const auto solve = [&](const Tensor& source) {
    Tensor solution = zeros_like(source), residual = source, direction = source, norm = sum(square(source));
    for (int i = 0; i < 10; ++i) {
      const Tensor applied = 4 * direction - sum_of_neighbours(direction);
      const Tensor length = norm / sum(direction * applied);
      solution = solution + length * direction;
      residual = residual - length * applied;
      const Tensor before = std::exchange(norm, sum(square(residual)));
      direction = residual + norm / before * direction;
    }
    return solution;
  };
  return plan(solve, Spec{{1024, 1024}, f64});
}

TEST(Fusion, HoldsNoEarlierDirectionOfASolver) {
  const Plan periodic = solver_plan([](const Tensor& x) {
    return nn::roll(x, 1, 0) + nn::roll(x, -1, 0) + nn::roll(x, 1, 1) + nn::roll(x, -1, 1);
  });
  // The residual, the direction and its image.
  EXPECT_LT(periodic.arena, 3 * 8_MiB + 1_MiB) << to_string(periodic);
}

TEST(Fusion, ComputesASolversStencilTwiceButNotThreeTimes) {
  const Plan padded = solver_plan([](const Tensor& x) {
    const Tensor all = pad(x, {{1, 1}, {1, 1}});
    const auto tap = [&](int64_t i, int64_t j) { return slice(slice(all, 0, i, i + 1024), 1, j, j + 1024); };
    return tap(0, 1) + tap(2, 1) + tap(1, 0) + tap(1, 2);
  });
  // The image is not stored, and each new direction has a kernel of its own.
  EXPECT_LT(padded.arena, 2 * 8_MiB + 1_MiB) << to_string(padded);
  EXPECT_GE(padded.kernels.size(), 2 * 10 - 1);
}

TEST(Fusion, DoesNotHoldSlicesBelowAHigherPeak) {
  const Tensor w = state({1024, 1024});
  const auto step = [&](Tensor h) {
    // Op by op this is the peak, so the limit on the arena leaves the rest free.
    const Tensor total = sum(broadcast_to(h, {64, 8, 2048, 1024}) * 2);
    Tensors kept;
    for (int layer = 0; layer < 20; ++layer) kept.push_back(clone(select(h = matmul(tanh(h), w), 1, 0)));
    return stack(kept) + total;
  };
  EXPECT_LT(plan(step, Spec{{8, 2048, 1024}}).arena, 3 * 64_MiB);
}

/// Losses that make many small changes to a copy of `x`, whose second axis is time.
std::vector<std::function<Tensor(const Tensor&)>> losses_with_small_writes() {
  const auto over_time = [](const std::function<void(const Tensor&, const Tensor&, int64_t)>& write) {
    return [=](const Tensor& x) {
      const Tensor out = clone(x);
      for (int64_t t = 1; t < x.shape(1); ++t) write(out, full({1}, t, i64, x.device()), t);
      return sum(square(out));
    };
  };
  const auto before = [](const Tensor& out, int64_t t) { return tanh(slice(out, 1, t - 1, t)); };
  return {
      over_time([=](auto& out, auto& /*at*/, int64_t t) { slice(out, 1, t, t + 1) *= before(out, t); }),
      over_time([=](auto& out, auto& /*at*/, int64_t t) { slice(out, 1, t, t + 1).assign(before(out, t)); }),
      over_time([=](auto& out, auto& at, int64_t t) { index_put(out, at, before(out, t), 1); }),
      over_time([=](auto& out, auto& at, int64_t t) { scatter_add(out, at, before(out, t), 1); })};
}

TEST(GradientOfSmallWrites, IsPlannedInAFewTimesTheTensor) {
  const Tensor x = state({32, 1000, 1024});
  for (const auto& loss : losses_with_small_writes()) {
    const Plan planned = plan([&] { return value_and_grad([&] { return loss(x); }, {x}).grads[0]; });
    EXPECT_LE(planned.arena, 6 * x.nbytes());
    int64_t traffic = 0;
    for (const auto& kernel : planned.kernels) traffic += kernel.traffic;
    EXPECT_LE(traffic, 50 * x.nbytes());
  }
}

TEST(GradientOfSmallWrites, RunsEagerlyInAFewTimesTheTensor) {
  const Tensor x = ones({4, 60, 256});
  auto losses = losses_with_small_writes();
  losses.emplace_back([](const Tensor& t) {
    const Tensor out = clone(t);
    for (int64_t i = 1; i < t.shape(1); ++i)
      index_put(out, full({1}, i, i64), tanh(take(out, full({1}, i - 1, i64), 1)), 1);
    return sum(out);
  });
  for (const auto& loss : losses) {
    reset_peak_memory();
    value_and_grad([&] { return loss(x); }, {x});
    EXPECT_LE(memory_stats().peak - memory_stats().live, 10 * x.nbytes());
  }
}

TEST(GradientOfManyViews, TakesAFewTimesTheTensor) {
  const Tensor x = ones({100, 256});
  const auto loss = [&] {
    Tensor total = zeros({});
    for (int64_t end = 1; end <= x.shape(0); ++end) total = total + sum(max(slice(x, 0, 0, end), 0));
    return total;
  };
  reset_peak_memory();
  value_and_grad(loss, {x});
  EXPECT_LE(memory_stats().peak - memory_stats().live, 12 * x.nbytes());
}

TEST(ViewIndex, FindsWhatOverlapsAndNothingElse) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (const Device device : {Device::meta(), Device::cpu()}) {
    const Tensor whole = empty({720}, f32, device);
    const auto some_view = [&] {
      Tensor view = reshape(whole, std::array<Shape, 3>{{{6, 10, 12}, {8, 9, 10}, {2, 24, 15}}}[below(3)]);
      if (below(4) == 0) view = reshape(slice(whole, 0, 7, 707), {7, 10, 10});
      for (int64_t axis = 0; axis < 3; ++axis) {
        const int64_t start = below(view.shape(axis));
        if (below(4) > 0) view = slice(view, axis, start, start + 1 + below(4), 1 + below(2));
        if (below(4) == 0) view = flip(view, axis);
      }
      return view;
    };
    for (int round = 0; round < 200; ++round) {
      detail::ViewIndex<int> index;
      Tensors views(40);
      for (Tensor& view : views) ++index[view = some_view()];
      const Tensor wanted = some_view();
      const auto expected =
          std::ranges::count_if(views, [&](const Tensor& t) { return may_overlap(t, wanted); });
      ASSERT_EQ(index.overlaps(wanted), expected > 0);
      int found = 0;
      for (const auto& [view, count] : index.take_overlapping(wanted)) found += count;
      ASSERT_EQ(found, expected);
      ASSERT_FALSE(index.overlaps(wanted));
    }
  }
}

}  // namespace
}  // namespace snug::test
