// The pass that puts channels last around convolutions.

#include <snug/snug.h>

#include <algorithm>
#include <random>

#include "fusion/pack.h"
#include "image_op.h"
#include "ir/trace.h"
#include "passes/passes.h"
#include "support/fixtures.h"
#include "verify/reference_run.h"

namespace snug::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor conv(const Tensor& x, const Tensor& weight, int64_t stride = 1) {
  const int64_t groups = x.shape(1) / weight.shape(1);
  return conv2d(x, weight.to(x.dtype()), {},
                {.stride = stride, .padding = weight.shape(2) / 2, .groups = groups, .tf32 = true});
}

Tensor normalized(const Tensor& x, const Axes& axes) {
  const Tensor wide = x.to(f32);
  return ((wide - mean(wide, axes, true)) * rsqrt(var(wide, axes, true) + 1e-5)).to(x.dtype());
}

/// Ways to go from one convolution to the next that keep the shape. `w` is for another, of one channel a
/// group.
const std::vector<std::function<Tensor(const Tensor& x, const Tensor& w)>> layers = {
    [](const Tensor& x, const Tensor&) { return tanh(x); },
    [](const Tensor& x, const Tensor&) {
      return silu(normalized(x, {0, 2, 3}));
    },
    [](const Tensor& x, const Tensor&) {
      return reshape(normalized(reshape(x, {x.shape(0), 2, -1}), 2), x.shape());
    },
    [](const Tensor& x, const Tensor&) { return softmax(x, 1); },
    [](const Tensor& x, const Tensor&) {
      return x * sigmoid(mean(x, {2, 3}, true));
    },
    [](const Tensor& x, const Tensor&) { return moveaxis(layer_norm(moveaxis(x, 1, 3)), 3, 1); },
    [](const Tensor& x, const Tensor& w) { return conv(x, w); },
    [](const Tensor& x, const Tensor&) { return nn::roll(x, 1, 2); },
    [](const Tensor& x, const Tensor&) {
      return nn::upsample_nearest(slice(slice(x, 2, 0, {}, 2), 3, 0, {}, 2), {x.shape(2), x.shape(3)});
    },
    [](const Tensor& x, const Tensor&) {
      return pad(slice(x, 2, 1, {}), {{0, 1}, {0, 0}});
    },
    [](const Tensor& x, const Tensor&) {
      const Tensors halves = chunk(x, 2, 1);
      return concat({sin(halves[1]), halves[0] * 2}, 1);
    },
    [](const Tensor& x, const Tensor&) {
      const Tensor few = slice(slice(x, 2, 0, {}, 2), 3, 0, {}, 2);
      const Tensor spread = expand_dims(expand_dims(few, 3), 5);
      return reshape(broadcast_to(spread, {x.shape(0), x.shape(1), few.shape(2), 2, few.shape(3), 2}),
                     x.shape());
    }};

struct Layouts {
  int channels_first_convolutions = 0;
  /// The loops that have images in two layouts.
  int changes = 0;
};

Layouts layouts_in(const detail::FlatStep& step, const std::vector<StepInput>& inputs) {
  const int64_t elements = element_count(inputs[0].spec.shape);
  Layouts found;
  for (const Node& packed : detail::optimize(detail::trace(step, inputs, {})).nodes) {
    for (const Node& node : loop::unpack(packed)) {
      const std::optional<loop::Loop> loop = loop::Loop::of(node);
      const std::optional<loop::Fused> fused = loop::Fused::of(node);
      if (fused && dynamic_cast<const detail::ImageOp*>(fused->core.op.get()) != nullptr) {
        found.channels_first_convolutions += std::ranges::any_of(
            fused->core.inputs, [](const Tensor& t) { return !moveaxis(t, 1, 3).is_contiguous(); });
      }
      if (!loop) continue;
      found.changes += std::ranges::any_of(loop->inputs, [&](const loop::Access& input) {
        return input.traffic(loop->shape) >= elements &&
               input.fastest_axis() != loop->busiest().fastest_axis();
      });
    }
  }
  return found;
}

const Spec images{{16, 32, 28, 28}, bf16}, weight{{32, 32, 3, 3}}, depthwise{{32, 1, 3, 3}};

Tensor network(const Tensors& in, size_t layer) {
  Tensor x = in[0];
  for (int block = 0; block < 2; ++block) x = relu(x + conv(layers[layer](conv(x, in[1]), in[2]), in[1]));
  return x;
}

TEST(Layouts, AChainChangesOnceAtEachEnd) {
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const auto step = [&](auto& in) { return Tensors{network(in, layer)}; };
    const Layouts found = layouts_in(step, {images, weight, depthwise});
    EXPECT_EQ(found.channels_first_convolutions, 0) << layer;
    EXPECT_EQ(found.changes, 2) << layer;
  }
}

TEST(Layouts, SoDoesItsGradient) {
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const auto step = [&](auto& in) {
      Tensor y;
      Tensors results =
          value_and_grad([&] { return sum((y = network(in, layer)) * in[3]); }, {in[0], in[1]}).grads;
      results.push_back(y);
      return results;
    };
    const Layouts found = layouts_in(step, {images, weight, depthwise, images});
    EXPECT_EQ(found.channels_first_convolutions, 0) << layer;
    EXPECT_EQ(found.changes, 4) << layer;
  }
}

TEST(Layouts, AClassifierChangesOnlyItsImages) {
  const auto step = [](Tensors& in) {
    const Tensors weights(in.begin() + 2, in.end());
    const auto unit = [&](const Tensor& x, size_t i, int64_t stride) {
      return normalized(conv(x, weights[i], stride), {0, 2, 3});
    };
    const auto loss = [&] {
      const Tensor padded = pad(relu(unit(in[0], 0, 2)), {{1, 0}, {1, 0}});
      const auto tap = [&](int64_t i) {
        return slice(slice(padded, 2, i / 3, i / 3 + 31, 2), 3, i % 3, i % 3 + 31, 2);
      };
      Tensor x = tap(0);
      for (int64_t i = 1; i < 9; ++i) x = maximum(x, tap(i));
      x = relu(unit(relu(unit(x, 1, 2)), 2, 1) + unit(x, 3, 2));
      return cross_entropy(matmul(mean(x, {2, 3}), weights[4].to(bf16)), in[1]);
    };
    const Tensors grads = value_and_grad(loss, weights).grads;
    for (size_t i = 0; i < weights.size(); ++i) weights[i].assign(weights[i] - grads[i] * 0.1);
    return Tensors{};
  };
  const Layouts found =
      layouts_in(step, {Spec{{64, 3, 64, 64}, bf16}, Spec{{64}, i64}, Spec{{64, 3, 7, 7}},
                        Spec{{64, 64, 3, 3}}, Spec{{256, 64, 1, 1}}, Spec{{256, 64, 1, 1}}, Spec{{256, 10}}});
  EXPECT_EQ(found.channels_first_convolutions, 0);
  EXPECT_EQ(found.changes, 1);
}

TEST(Layouts, AResidualStreamBetweenProductsOverTheChannelsStaysChannelsLast) {
  const auto step = [](auto& in) {
    const auto over_channels = [&](const Tensor& t) {
      return moveaxis(matmul(layer_norm(moveaxis(t, 1, 3)), in[3]), 3, 1);
    };
    Tensor x = over_channels(conv(in[0], in[1]));
    for (int block = 0; block < 3; ++block) x = x + over_channels(conv(x, in[2])) * 0.1;
    return Tensors{mean(x, {2, 3})};
  };
  const Layouts found = layouts_in(step, {images, weight, depthwise, Spec{{32, 32}, bf16}});
  EXPECT_EQ(found.channels_first_convolutions, 0);
  EXPECT_EQ(found.changes, 1);
}

TEST(Layouts, AProductOverTheChannelsReadsThemLast) {
  const auto step = [](auto& in) {
    const Tensor tokens = transpose(flatten(nn::group_norm(conv(in[0], in[1]), 4), 2));
    return Tensors{matmul(tokens, in[2])};
  };
  EXPECT_EQ(layouts_in(step, {images, weight, Spec{{32, 48}, bf16}}).changes, 1);
}

TEST(Layouts, StayAsTheyAreOnlyIfTheirCopiesDoNotFit) {
  const auto keeps_layouts = [](const Plan& planned) {
    return std::ranges::count(planned.measures, Measure::Kind::keep_layouts, &Measure::kind) > 0;
  };
  const auto forward = [](const Tensor& x, const Tensor& w) { return conv2d(x, w, {}, {.padding = 1}); };
  const auto backward = [&](const Tensor& x, const Tensor& w) {
    return value_and_grad([&] { return sum(square(forward(x, w))); }, {x}).grads[0];
  };
  const Spec w{{64, 64, 3, 3}, bf16};
  for (const auto& step :
       {std::function(forward), std::function<Tensor(const Tensor&, const Tensor&)>(backward)}) {
    for (const int64_t batch : {1, 8}) {
      const Spec x{{batch, 64, 512, 512}, bf16};
      const int64_t unoptimized = plan({.budget = 0, .optimize = false}, step, x, w).peak;
      EXPECT_TRUE(plan({.budget = unoptimized}, step, x, w).fits()) << batch;
    }
  }
  const Spec x{{8, 64, 512, 512}, bf16};
  const Plan least = plan({.budget = 0}, forward, x, w);
  EXPECT_TRUE(keeps_layouts(least));
  EXPECT_EQ(least.arena, 0);
  // Tiles of the batch need only an image's copies.
  const Plan tiled = plan({.budget = least.peak + 100_MiB}, forward, x, w);
  EXPECT_TRUE(tiled.fits() && !keeps_layouts(tiled));
}

TEST(Layouts, NothingChangesWithoutTensorCores) {
  const auto step = [](auto& in) {
    return Tensors{conv2d(relu(conv2d(in[0], in[1], {}, {.padding = 1})), in[1])};
  };
  const Layouts found = layouts_in(step, {Spec{images.shape, f32}, weight});
  EXPECT_EQ(found.channels_first_convolutions, 2);
  EXPECT_EQ(found.changes, 0);
}

/// Doubles its operand in place, and notes the strides that it was given.
class Doubling final : public Op {
 public:
  explicit Doubling(Strides* seen) : seen_(seen) {}
  std::string name() const override { return "doubling"; }
  void reference(const Operands& host) const override {
    *seen_ = host.outputs[0].strides();
    auto* values = static_cast<float*>(host.outputs[0].data());
    for (int64_t i = 0; i < host.outputs[0].size(); ++i) values[i] *= 2;
  }
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    throw Error("it has no kernel");
  }

 private:
  Strides* seen_;
};

SNUG_SUITE(LayoutsOnCpu, std::array{Mode::cpu_captured});

TEST_P(LayoutsOnCpu, OutputsAndCustomOpsKeepTheirStrides) {
  Strides seen;
  const auto step = [&](const Tensor& x, const Tensor& w) {
    const Tensor h = tanh(conv(x, w));
    run(std::make_shared<Doubling>(&seen), {h}, {h});
    return conv(h, w);
  };
  const Tensor x = sample({2, 4, 6, 6}), w = sample({4, 4, 3, 3});
  const Tensor y = call(step, x, w);
  EXPECT_EQ(seen, x.strides());
  EXPECT_EQ(y.strides(), x.strides());
  EXPECT_TRUE(close(y, step(x, w)));
}

TEST_P(LayoutsOnCpu, ATrainingStepStillFitsABudget) {
  const Tensors in = {sample({16, 8, 12, 12}), sample({8, 8, 3, 3}, f32, {-0.1, 0.1}), sample({8, 1, 3, 3})};
  const auto step = [&] { return value_and_grad([&] { return sum(network(in, 0)); }, {in[1]}).grads[0]; };
  const Plan free = plan(PoolOptions{.conv_workspace = 0}, step);
  Pool pool(device(), {.budget = free.peak - free.arena / 2});
  const auto graph = pool.capture(step);
  EXPECT_FALSE(graph.plan().measures.empty());
  EXPECT_TRUE(close(graph(), step()));
}

/// Views and writes that strides with channels last can say, and some that they cannot.
const std::vector<std::function<Tensor(const Tensor& x)>> rearrangements = {
    [](const Tensor& x) {
      return reshape(x, {x.shape(0), x.shape(2), x.shape(1), -1});
    },
    [](const Tensor& x) { return flip(x, 1) + flip(x, 3); },
    [](const Tensor& x) { return transpose(x, 2, 3) * 2; },
    [](const Tensor& x) {
      return slice(concat({x, -x}, 0), 0, 1, 1 + x.shape(0));
    },
    [](const Tensor& x) {
      return slice(pad(x, {{1, 0}, {0, 1}}), 2, 0, x.shape(2)) + 1;
    },
    [](const Tensor& x) {
      return reshape(slice(pad(flatten(x), {{5, 0}}), 0, 0, x.size()), x.shape());
    },
    [](const Tensor& x) { return matmul(x, transpose(x, 2, 3) * 0.2); },
    [](const Tensor& x) { return take(x, 3 - arange(4), 1); },
    [](const Tensor& x) { return take(take(x, 3 - arange(4), 2), 1 - arange(2), 0); },
    [](const Tensor& x) { return cumsum(x, 1) * 0.5; },
    [](const Tensor& x) { return nn::roll(x, 1, 1) + nn::roll(x, -1, 3); },
    [](const Tensor& x) {
      return max(nn::sliding_windows(nn::pad(x, {{1, 1}, {0, 0}}, nn::PadMode::reflect), 2, 3), -1);
    },
    [](const Tensor& x) {
      return nn::upsample_nearest(slice(slice(x, 2, 0, 2), 3, 1, 4), {4, 4});
    },
    [](const Tensor& x) {
      return nn::tile(nn::repeat(slice(slice(x, 1, 1, 3), 2, 0, 2), 2, 1), {2, 1});
    },
    [](const Tensor& x) {
      Tensor y = x + 1;
      select(y, 1, 2).assign(select(x, 3, 1));
      slice(flatten(y), 0, 7, 30).assign(0.5);
      return y;
    }};

/// The outputs, and the inputs as they are afterwards.
Tensors results_of(const detail::Ir& ir, const Tensors& inputs) {
  detail::ReferenceRun memory;
  for (size_t i = 0; i < inputs.size(); ++i) memory.set(*ir.inputs[i].storage(), inputs[i]);
  Tensors results = ir.outputs;
  results.insert(results.end(), ir.inputs.begin(), ir.inputs.end());
  memory.run(ir.nodes, results);
  for (Tensor& t : results) t = memory.get(t);
  return results;
}

TEST(Layouts, RandomNetworksKeepTheirValuesAndGradients) {
  const Tensors inputs = {sample({2, 4, 4, 4}), sample({4, 4, 3, 3}, f32, {-0.3, 0.3}), sample({4, 1, 3, 3})};
  std::mt19937 seeds(1);
  for (int program = 0; program < 150; ++program) {
    const auto step = [seed = seeds()](Tensors& in) {
      const Tensor &input = in[0], &w = in[1], &taps = in[2];
      std::mt19937 random(seed);
      Tensors values = {input};
      const auto loss = [&] {
        for (int i = 0; i < 7; ++i) {
          const Tensor x =
              random() % 4 == 0 ? values[random() % values.size()] + values.back() : values.back();
          const Tensor y = i % 3 == 1          ? conv(x, w)
                           : random() % 2 == 0 ? layers[random() % layers.size()](x, taps)
                                               : rearrangements[random() % rearrangements.size()](x);
          values.push_back(slice(y, 3, 0, 4));
        }
        return sum(sin(values.back()));
      };
      Tensors results = value_and_grad(loss, {input, w}).grads;
      results.push_back(values[random() % values.size()]);
      w.assign(w - results[1] * 0.01);
      results.push_back(conv(values.back(), w));
      input.assign(results.back());
      return results;
    };
    Tensors expected;
    const auto compare = [&](std::string_view pass, const detail::Ir& ir) {
      check_ir(ir);
      if (pass == "inline_elementwise") expected = results_of(ir, inputs);
      if (pass != "choose_layouts") return;
      const Tensors results = results_of(ir, inputs);
      for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(close(results[i], expected[i])) << program;
    };
    detail::optimize(detail::trace(step, {inputs.begin(), inputs.end()}, Device::cpu()), compare);
  }
}

SNUG_SUITE(LayoutsOnGpu, std::array{Mode::gpu});

TEST_P(LayoutsOnGpu, ATrainingStepVerifies) {
  for (const size_t layer : {1, 2, 6}) {
    const Tensors in = mirror(
        {sample({4, 32, 28, 28}, bf16), sample(weight.shape, f32, {-0.1, 0.1}), sample(depthwise.shape)},
        device());
    Pool pool(device());
    const auto graph = pool.capture([&] {
      return value_and_grad([&] { return sum(square(network(in, layer).to(f32))); }, {in[0], in[1]}).grads;
    });
    const Verification verification = verify(graph);
    EXPECT_TRUE(verification.ok()) << to_string(verification);
  }
}

}  // namespace
}  // namespace snug::test
