// The gradient pass itself. Each op's own rule is checked with that op.

#include <snug/snug.h>

#include <cmath>
#include <cstring>
#include <span>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using Loss = std::function<Tensor(const Tensor&)>;

class Gradients : public ModeTest {
 protected:
  static Tensor gradient(const Loss& loss, const Tensor& at) {
    return call([&](const Tensor& x) { return value_and_grad([&] { return loss(x); }, {x}).grads[0]; }, at);
  }

  /// A five-point difference has no error below the fourth order, which leaves the loss's rounding over the
  /// step.
  static testing::AssertionResult matches_differences(const Loss& loss, const Shape& shape = {4, 6}) {
    constexpr double step = 1e-5;
    const Tensor x = sample(shape, f64).to(device());
    std::vector<double> slopes;
    for (int64_t i = 0; i < x.size(); ++i) {
      const Tensor move = reshape((arange(x.size()) == i).to(f64) * step, shape);
      const auto across = [&](int steps) {
        return (loss(x + steps * move) - loss(x - steps * move)).item<double>();
      };
      slopes.push_back((8 * across(1) - across(2)) / (12 * step));
    }
    return has_values(gradient(loss, x), slopes, {.roundings = 100 / step});
  }
};
SNUG_RUN_IN(Gradients, eager_and_captured);

Tensor weighted(const Tensor& t) { return sum(sin(flatten(t) + arange(t.size(), f64))); }

TEST_P(Gradients, MultiplyByTheJacobianFromEitherSide) {
  const auto products = [](const Tensor& x, const Tensor& v) {
    const auto function = [&] { return std::vector{x * flip(x), sum(square(x)), x}; };
    const JacobianProducts back = vjp(function, {x}, {v, full({}, 10.0), v});
    const JacobianProducts forth = jvp(function, {x}, {v});
    return concat(
        {back.values[0], back.products[0], forth.products[0], flatten(forth.products[1]), forth.products[2]});
  };
  const Tensor x = arange(3, f32) + 1, v = square(x);
  EXPECT_TRUE(has_values(call(products, x, v), {3, 4, 3, 51, 60, 79, 12, 16, 12, 72, 1, 4, 9}));
}

TEST(JacobianProducts, CheckTheirVectorsAndLeaveThemAlone) {
  const Tensor x = ones({3}), v = ones({3});
  const auto same = [&] { return std::vector{x}; };
  EXPECT_FALSE(may_overlap(vjp(same, {x}, {v}).products[0], v));
  EXPECT_FALSE(may_overlap(jvp(same, {x}, {v}).products[0], v));
  EXPECT_TRUE(throws<ShapeError>([&] { vjp(same, {x}, {ones({2, 3})}); }, {"vjp", "cotangent 0", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { jvp(same, {x}, {v, v}); }, {"jvp", "2 tangents"}));
  EXPECT_TRUE(throws<Error>([&] { jvp(same, {x, x}, {v, v}); }, {"jvp", "tensor 1 shares elements"}));
  EXPECT_TRUE(throws<Error>(
      [&] {
        jvp(same, {broadcast_to(x, {2, 3})}, {ones({2, 3})});
      },
      {"tensor 0 shares"}));
  EXPECT_TRUE(throws<TypeError>([&] { vjp([&] { return std::vector{x > 0}; }, {x}, {v}); }, {"boolean"}));
}

TEST_P(Gradients, FollowViewsAndBroadcasts) {
  EXPECT_TRUE(matches_differences([](const Tensor& x) {
    return weighted(transpose(reshape(exp(x), {8, 3})));
  }));
  EXPECT_TRUE(matches_differences([](const Tensor& x) {
    return weighted(flip(slice(x, 1, 1, 6, 2)) * select(x, 0, 0).with_layout({{3}, {1}}));
  }));
  EXPECT_TRUE(matches_differences([](const Tensor& x) {
    return weighted(broadcast_to(select(x, 0, 1), {3, 6})) + weighted(x);
  }));
  EXPECT_TRUE(matches_differences([](const Tensor& x) {
    const std::vector<Tensor> parts = chunk(x * x, 3, 1);
    return weighted(parts[0] * parts[2] + parts[1]);
  }));
}

TEST_P(Gradients, SumOverSharedUses) {
  EXPECT_TRUE(matches_differences(
      [](const Tensor& w) { return weighted(matmul(tanh(matmul(w, transpose(w))), w)); }));
}

TEST_P(Gradients, FollowWrites) {
  EXPECT_TRUE(matches_differences([](const Tensor& x) {
    const Tensor y = exp(x);
    const Tensor before = y * y;
    slice(y, 0, 1, 3) *= slice(y, 0, 0, 2);
    select(y, 1, 2).assign(0.5);
    select(y, 1, 3).assign(select(before, 1, 0));
    y += flip(y);
    return weighted(y * before);
  }));
}

TEST_P(Gradients, FollowWritesToColumns) {
  const auto recurrence = [](const Tensor& x) {
    const Tensor out = flip(x * 1, 0);
    const auto scale = [](const Tensor& column) { return tanh(broadcast_to(column, {2, 3})); };
    for (int64_t t = 1; t < x.shape(1); ++t) {
      const Tensor column = select(out, 1, t);
      column *= mean(checkpoint(scale, column), 0) + sin(select(out, 1, t - 1));
    }
    return weighted(out);
  };
  EXPECT_TRUE(matches_differences(recurrence, {3, 7}));
  const auto squares = [](const Tensor& x) {
    const Tensor out = sin(x);
    for (int64_t t = 1; t < x.shape(1); ++t) select(out, 1, t) *= select(out, 1, t - 1);
    return weighted(out);
  };
  EXPECT_TRUE(matches_differences(
      [&](const Tensor& x) { return weighted(value_and_grad([&] { return squares(x); }, {x}).grads[0]); },
      {2, 5}));
}

TEST_P(Gradients, FollowIndexedWrites) {
  const auto loss = [](const Tensor& x) {
    const Tensor out = sin(x);
    const Tensor before = out * out;
    const Tensor twice = arange(3) % 2;
    index_put(out, twice, tanh(take(out, twice + 1)));
    scatter_add(slice(out, 0, 1, 3), twice, slice(out, 0, 0, 3));
    index_put(transpose(out), twice + 1, select(x, 1, 0));
    // The gradient of a sum is shared by its terms, so it must not be updated in place.
    return weighted(out + before);
  };
  EXPECT_TRUE(matches_differences(loss, {3, 3}));
  EXPECT_TRUE(matches_differences([&](const Tensor& x) { return weighted(checkpoint(loss, x)); }, {3, 3}));
  EXPECT_TRUE(matches_differences(
      [&](const Tensor& x) { return weighted(value_and_grad([&] { return loss(x); }, {x}).grads[0]); },
      {3, 3}));
}

TEST_P(Gradients, SumOverOverlappingWindows) {
  const auto frames = [](const Tensor& x) { return sum(x.with_layout({{3, 4}, {2, 1}, 0})); };
  EXPECT_TRUE(has_values(gradient(frames, arange(8, f32)), {1, 1, 2, 2, 2, 2, 1, 1}));
  for (const Layout& windows :
       {Layout{{2, 4, 3, 3}, {6, 1, 6, 1}, 0}, Layout{{5, 5}, {1, -1}, 4}, Layout{{2, 4, 5}, {0, 3, 2}, 1}}) {
    EXPECT_TRUE(matches_differences([&](const Tensor& x) {
      const Tensor y = exp(x);
      const Tensor squares = square(y.with_layout(windows));
      return weighted(squares) + weighted(y *= 2);
    }));
  }
}

TEST_P(Gradients, SumOverManyViews) {
  const auto loss = [](const Tensor& x) {
    Tensor total = zeros({}, f64);
    for (int64_t t = 0; t < 40; ++t) total = sin(total + sum(slice(x, 0, t, t + 2)));
    return total;
  };
  EXPECT_TRUE(matches_differences(loss, {42}));
}

TEST_P(Gradients, AreOfTheTensorAsItWasAtTheCall) {
  const auto loss = [](const Tensor& x) { return sum(x *= x); };
  EXPECT_TRUE(has_values(gradient(loss, tensor_of({1, 2, 3})), {2, 4, 6}));
}

TEST_P(Gradients, Nest) {
  const auto inner = [](const Tensor& x) {
    const Tensor y = sin(x);
    return sum(softmax(y *= x) * x);
  };
  EXPECT_TRUE(matches_differences(
      [&](const Tensor& x) { return weighted(value_and_grad([&] { return inner(x); }, {x}).grads[0]); },
      {2, 3}));
}

TEST_P(Gradients, StopAndFollowACustomRule) {
  EXPECT_TRUE(has_values(
      gradient([](const Tensor& x) { return sum(x * stop_gradient(x)); }, tensor_of({2, 3})), {2, 3}));
  const auto reversed = [](const Tensor& x) {
    const auto rule = [](const Backward& b) { return std::vector{b.grads[0] * -b.inputs[0]}; };
    return sum(custom_gradient(
                   {x}, [&] { return std::vector{x}; }, rule)[0] *
               10);
  };
  EXPECT_TRUE(has_values(gradient(reversed, tensor_of({2, 3})), {-20, -30}));
}

TEST_P(Gradients, HaveTheirOwnStorageAndTheTensorsDType) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& unused) {
    std::vector<Tensor> grads =
        value_and_grad([&] { return sum(square(a + b) + c); }, {a, b, c, unused}).grads;
    grads[0] *= 10;
    return grads;
  };
  const std::vector<Tensor> grads = call(step, ones({2}), ones({2}), ones({}, bf16), ones({3}));
  EXPECT_TRUE(has_values(grads[0], {40, 40}));
  EXPECT_TRUE(has_values(grads[1], {4, 4}));
  EXPECT_TRUE(equal(grads[2], full({}, 2, bf16)));
  EXPECT_TRUE(has_values(grads[3], {0, 0, 0}));
}

TEST_P(Gradients, AreTheSameThroughACheckpoint) {
  const Tensor calls = zeros({});
  const auto block = [&](const Tensor& x) {
    calls += 1;
    return tanh(matmul(x * rand(x.shape(), f64), x) * calls);
  };
  const Tensor x = sample({5, 5}, f64).to(device());
  const auto with = [&](const Loss& loss) {
    seed(3);
    calls.assign(0);
    Tensor grad = gradient(loss, x);
    EXPECT_EQ(calls.item<int>(), 2);
    return grad;
  };
  EXPECT_TRUE(close(with([&](const Tensor& t) { return weighted(checkpoint(block, checkpoint(block, t))); }),
                    with([&](const Tensor& t) { return weighted(block(block(t))); })));
}

TEST(Checkpoints, SaveMemory) {
  const Tensor w = randn({32, 256});
  const auto block = [&](const Tensor& x) { return matmul(sin(matmul(x, w)), transpose(w)); };
  const auto step_with = [&](bool checkpoints) {
    return [&, checkpoints](const Tensor& input) {
      const auto loss = [&] {
        Tensor x = input;
        for (int layer = 0; layer < 16; ++layer) x = checkpoints ? checkpoint(block, x) : block(x);
        return sum(x);
      };
      return value_and_grad(loss, {w}).grads[0];
    };
  };
  const Tensor x = randn({256, 32});
  const PoolOptions lean{.gemm_workspace = 0};
  EXPECT_LT(plan(lean, step_with(true), x).arena, plan(lean, step_with(false), x).arena / 4);
  const auto eager_peak = [&](bool checkpoints) {
    reset_peak_memory();
    step_with(checkpoints)(x);
    return memory_stats().peak - memory_stats().live;
  };
  EXPECT_LT(eager_peak(true), eager_peak(false) / 3);
}

TEST(ValueAndGrad, FindsAnExtremeWhoseLastBitsHaveChanged) {
  // A product that a budget has computed again may be rounded otherwise. A write that the tape cannot see
  // stands for that.
  for (const bool is_max : {true, false}) {
    const Tensor x = tensor_of({1, 5, 3, 4, 2, 6}, {2, 3});
    const auto loss = [&] {
      Tensor total = sum(is_max ? max(x, -1) : min(x, -1));
      for (float& value : std::span(static_cast<float*>(x.data()), x.size()))
        value = std::nextafter(value, 9.0F);
      return total;
    };
    EXPECT_TRUE(has_values(value_and_grad(loss, {x}).grads[0], is_max
                                                                   ? std::vector<double>{0, 1, 0, 0, 0, 1}
                                                                   : std::vector<double>{1, 0, 0, 0, 1, 0}));
  }
}

TEST(ValueAndGrad, RefusesWhatItCannotDifferentiate) {
  struct Opaque final : Op {
    std::string name() const override { return "opaque"; }
    void reference(const Operands& host) const override {
      std::memcpy(host.outputs[0].data(), host.inputs[0].data(), host.inputs[0].nbytes());
    }
    std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
      throw Error("it is for the CPU");
    }
  };
  const Tensor x = ones({2});
  const auto through_opaque = [&] {
    const Tensor y = empty_like(x);
    run(std::make_shared<Opaque>(), {x}, {y});
    return sum(y);
  };
  EXPECT_TRUE(throws<Error>([&] { value_and_grad(through_opaque, {x}); }, {"opaque", "custom_gradient"}));
  EXPECT_TRUE(throws<ShapeError>([&] { value_and_grad([&] { return x * 2; }, {x}); }, {"(2,)"}));
  EXPECT_TRUE(throws<TypeError>([&] { value_and_grad([&] { return sum(x); }, {arange(2)}); }, {"i64"}));
}

}  // namespace
}  // namespace snug::test
