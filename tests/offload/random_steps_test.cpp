// Seeded networks under pairs of budgets, against the same network with none. SNUG_RANDOM_PROGRAMS sets how
// many there are of each kind, and SNUG_FIRST_PROGRAM the first seed.

#include <snug/snug.h>

#include <map>
#include <random>

#include "offload/late_copies.h"
#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/program_seeds.h"

namespace snug::test {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

/// In f64, so that a wrong row or a stale copy stands far above the roundings. The same seed gives the same
/// layers and weights.
class RandomNetwork {
 public:
  RandomNetwork(unsigned from_seed, bool is_for_images) : random_(from_seed), trains_(from_seed % 2 == 0) {
    seed(from_seed);
    input = is_for_images ? image() : randn({between(1, 48), 8 * between(2, 5)}, f64);
    Tensor x = input;
    for (int64_t depth = between(2, 6); depth > 0; --depth) {
      layers_.push_back(is_for_images ? image_layer(x.shape()) : dense_layer(x.shape(1)));
      x = layers_.back()(x);
    }
    for (const Tensor& weight : weights_) momenta_.push_back(zeros_like(weight));
  }

  Tensor operator()(const Tensor& given) const {
    const auto loss = [&] {
      Tensor x = given;
      for (const Layer& layer : layers_) x = layer(x);
      return mean(sin(x) * reshape(arange(x.size(), f64), x.shape()) / x.size());
    };
    if (!trains_ || weights_.empty()) return loss();
    const auto [value, grads] = value_and_grad(loss, weights_);
    for (size_t i = 0; i < grads.size(); ++i) weights_[i] -= momenta_[i].assign(momenta_[i] / 2 + grads[i]);
    return value;
  }

  /// The losses of two steps, and then the state.
  std::vector<Tensor> results_of(const Layer& step) const {
    std::vector<Tensor> results;
    results.push_back(clone(step(input)));
    results.push_back(clone(step(input)));
    results.insert(results.end(), weights_.begin(), weights_.end());
    return results;
  }

  Tensor input;

 private:
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  Tensor weight(const Shape& shape) {
    return weights_.emplace_back(randn(shape, f64) / std::sqrt(static_cast<double>(element_count(shape)) /
                                                               static_cast<double>(shape[0])));
  }

  Layer dense_layer(int64_t width) {
    const int64_t wide = 8 * between(2, 8);
    switch (between(0, 4)) {
      case 0: return [w = weight({wide, width})](const Tensor& x) { return tanh(matmul(x, transpose(w))); };
      case 1:  // One weight, used twice.
        return [w = weight({width, wide})](const Tensor& x) {
          return x + matmul(gelu(matmul(layer_norm(x), w)), transpose(w));
        };
      case 2: {
        const Tensor rows = randint(0, 200, {input.shape(0)});
        return [rows, table = weight({200, width})](const Tensor& x) { return x * take(table, rows, 0); };
      }
      case 3:
        return [stack = weight({between(2, 5), width, width})](const Tensor& x) {
          const auto body = [](const Tensor& h, const Tensor& w) {
            return std::pair{tanh(matmul(h, w)), std::tuple<>()};
          };
          return scan(body, x, stack).first;
        };
      default:  // A cache, of which a step writes a part and reads another.
        return [cache = weight({16, input.shape(0), width}), trains = trains_](const Tensor& x) {
          if (!trains) select(cache, 0, 3).assign(select(cache, 0, 3) + x);
          return x + mean(slice(cache, 0, 2, 12), 0);
        };
    }
  }

  Tensor image() {
    const int64_t count = between(0, 3) == 0 ? 2 : 1, height = between(24, 50), width = between(4, 7);
    return between(0, 1) == 0 ? randn({count, 2, height, width}, f64)
                              : moveaxis(randn({count, height, width, 2}, f64), 3, 1);
  }

  Layer convolution(int64_t channels, int64_t outputs, bool keeps_size) {
    const int64_t taps = keeps_size ? 3 : between(1, 4), dilation = between(1, 2),
                  reach = (taps - 1) * dilation;
    const int64_t groups = channels == outputs && between(0, 2) == 0 ? channels : 1;
    Conv2dOptions options{.padding = {dilation, 1}, .dilation = {dilation, 1}, .groups = groups};
    if (!keeps_size) {
      options.stride = {between(1, 3), 1};
      options.padding = {between(0, reach), 1};
      options.padding_after = {between(0, reach), 1};
    }
    return [w = weight({outputs, channels / groups, taps, 3}), b = weight({outputs}),
            options](const Tensor& x) { return tanh(conv2d(x, w, b, options)); };
  }

  Layer image_layer(const Shape& shape) {
    const int64_t channels = shape[1], outputs = 2 * between(1, 4), size = between(2, 3),
                  choice = between(0, 17);
    const bool can_shrink = shape[2] >= 20, can_grow = shape[2] <= 50;
    switch (choice) {
      case 0: return convolution(channels, outputs, !can_shrink);
      case 1:
        return [first = convolution(channels, outputs, true), second = convolution(outputs, channels, true)](
                   const Tensor& x) { return x + second(first(x)); };
      case 2:
        return [side = convolution(channels, outputs, true)](const Tensor& x) {
          return concat({x, side(x)}, 1);
        };
      case 3: return [w = weight({channels})](const Tensor& x) { return silu(nn::group_norm(x, 2, w)); };
      case 4:
        return [w = weight({channels})](const Tensor& x) {
          return nn::batch_norm(x, {}, {}, w, {}, {.training = true});
        };
      case 5:
        if (!can_shrink) break;
        return [size](const Tensor& x) {
          return nn::max_pool2d(x, {size, 1}, {.stride = {2, 1}, .padding = {1, 0}});
        };
      case 6: return [](const Tensor& x) { return nn::avg_pool2d(x, 3, {.stride = 1, .padding = 1}); };
      case 7:
      case 8:
        if (!can_grow) break;
        return [size, mode = choice == 7 ? nn::Interpolation::nearest
                                         : nn::Interpolation::bilinear](const Tensor& x) {
          return nn::interpolate(x, {.size = {x.shape(2) * size - size % 2, x.shape(3)}, .mode = mode});
        };
      case 9: {
        if (!can_grow) break;
        const nn::ConvTransposeOptions options{
            .stride = {size, 1}, .padding = {between(0, 1), 1}, .output_padding = {between(0, 1), 0}};
        return [w = weight({channels, outputs, between(2, 4), 3}), options](const Tensor& x) {
          return nn::conv_transpose2d(x, w, {}, options);
        };
      }
      case 10:
        return [size, mode = std::array{nn::PadMode::reflect, nn::PadMode::edge,
                                        nn::PadMode::wrap}[between(0, 2)]](const Tensor& x) {
          const Tensor padded = nn::pad(x, {{size, size}, {0, 0}}, mode);
          return slice(padded, 2, 0, x.shape(2)) - slice(padded, 2, 2 * size, {}) * x;
        };
      case 11:
        return [w = weight({outputs, channels})](const Tensor& x) {
          return moveaxis(matmul(sin(moveaxis(x, 1, 3)), transpose(w)), 3, 1);
        };
      case 12:
        return [](const Tensor& x) { return reshape(softmax(flatten(x, 2, 3), -1), x.shape()) * x.shape(2); };
      case 13:
        return [](const Tensor& x) {
          const Tensor tokens = expand_dims(transpose(flatten(x, 2, 3)), 1),
                       few = slice(tokens, 2, 0, {}, 16);
          return x + reshape(transpose(attention(tokens, few, few)), x.shape());
        };
      case 14: return [](const Tensor& x) { return x * sigmoid(mean(x, {2, 3}, true)) + flip(x, 2); };
      case 15:
      case 16:  // Its images wait for their statistics, and then make room for each other.
        return [first = convolution(channels, outputs, true), second = convolution(outputs, outputs, true),
                projection = weight({outputs, channels, 1, 1})](const Tensor& x) {
          const Tensor branch = second(nn::group_norm(first(nn::group_norm(x, 2)), 2));
          return branch + conv2d(x, projection);
        };
      default: break;
    }
    return convolution(channels, outputs, true);
  }

  std::mt19937 random_;
  bool trains_;
  std::vector<Layer> layers_;
  std::vector<Tensor> weights_;
  std::vector<Tensor> momenta_;
};

/// In half of the digits, which leaves the other half to the conditioning of a network that nobody chose.
testing::AssertionResult agree(const std::vector<Tensor>& got, const std::vector<Tensor>& expected) {
  for (size_t i = 0; i < got.size(); ++i) {
    if (auto result = close(got[i], expected[i], {.roundings = 0x1p26, .scale = 1}); !result)
      return result << " in result " << i;
  }
  return testing::AssertionSuccess();
}

class RandomSteps : public ModeTest {
 protected:
  void check(unsigned seed, bool is_for_images, bool has_host) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const RandomNetwork unconstrained(seed, is_for_images);
    const std::vector<Tensor> expected = unconstrained.results_of(unconstrained);
    const int64_t before = memory_stats().live;

    std::optional<LateCopies> late;
    if (seed / 2 % 2 == 0) late.emplace();
    const RandomNetwork network(seed, is_for_images);
    const int64_t unused = memory_stats().live - before;
    PoolOptions options{.gemm_workspace = 0, .conv_workspace = 0, .tune = false};
    const Plan free = plan(options, network, network.input);
    std::mt19937 random(seed);
    options.budget = free.peak * (1 + static_cast<int64_t>(random() % 8)) / 10;
    options.host_budget = std::array{int64_t{0}, free.peak / 4, free.peak, 8 * free.peak}[random() % 4];
    if (!has_host) options.host_budget = 0;

    const auto capture = [&] { return Pool(device(), options).capture(network, network.input); };
    try {
      capture();
    } catch (const OverBudget& error) {
      const bool takes_host = has_host && error.host_budget_needed() > 0 && random() % 2 == 0;
      ++seen_[takes_host ? "host remedy" : "budget remedy"];
      (takes_host ? options.host_budget : options.budget) =
          takes_host ? error.host_budget_needed() : error.needed();
    }
    const Plan planned = plan(options, network, network.input);
    const auto graph = capture();
    ASSERT_TRUE(planned.fits());
    EXPECT_EQ(graph.plan().peak, planned.peak);
    EXPECT_EQ(memory_stats().offloaded, planned.host_peak);
    EXPECT_EQ(memory_stats().live - before, planned.peak + (unused - free.state - free.inputs));
    for (const Measure& measure : planned.measures)
      seen_["bands"] += measure.description.find("bands") != std::string::npos;
    for (const PlannedKernel& kernel : planned.kernels)
      seen_["loops of bands"] += kernel.name.starts_with("bands of");
    seen_["host state"] += planned.host_state > 0;
    seen_["host temporaries"] += planned.host_arena > 0;

    EXPECT_TRUE(agree(network.results_of(graph), expected));
  }

  void check_many(unsigned count, bool is_for_images, const std::vector<std::string>& expected,
                  bool has_host = true) {
    for (unsigned i = 0; i < program_count(device().is_cuda() ? count / 4 : count) && !HasFailure(); ++i)
      check(first_seed() + i, is_for_images, has_host);
    for (const std::string& kind : expected) EXPECT_TRUE(device().is_cuda() || seen_[kind] > 0) << kind;
  }

  std::map<std::string, int> seen_;
};

SNUG_RUN_IN(RandomSteps, captured_modes);

TEST_P(RandomSteps, OfDenseLayersFitBothBudgetsOrHaveARemedy) {
  check_many(32, /*is_for_images=*/false, {"host remedy", "budget remedy", "host state", "host temporaries"});
}

TEST_P(RandomSteps, OnImagesFitBothBudgetsOrHaveARemedy) {
  check_many(16, /*is_for_images=*/true, {"bands", "host remedy", "budget remedy", "host temporaries"});
}

TEST_P(RandomSteps, OnImagesRunInLoopsOfBandsWithoutTheHost) {
  check_many(16, /*is_for_images=*/true, {"loops of bands", "budget remedy"}, /*has_host=*/false);
}

constexpr std::array cpu_only = {Mode::cpu_captured};
SNUG_SUITE(BandKernels, cpu_only);

TEST_P(BandKernels, MatchTheWholeImageOnTheEmulator) {
  int banded = 0;
  for (unsigned seed = first_seed(); banded < static_cast<int>(program_count(1)); ++seed) {
    const RandomNetwork whole(seed, true), network(seed, true);
    const PoolOptions lean{.budget = 0, .gemm_workspace = 0, .conv_workspace = 0};
    const Plan smallest = plan(lean, network, network.input);
    if (smallest.kernels.size() > 600 || to_string(smallest).find("bands") == std::string::npos) continue;
    ++banded;
    detail::set_launch_wrapper([](const Node& node, size_t /*position*/, std::unique_ptr<Launch> /*launch*/) {
      return jit::make_launch([&node](const Addresses& at) {
        EmulatedGpu gpu;
        gpu.leave_to_reference("matmul");
        gpu.record(detail::with_addresses(node, at, Device::cpu()));
      });
    });
    const auto graph =
        Pool(Device::cpu(), {.budget = smallest.peak, .gemm_workspace = 0, .conv_workspace = 0})
            .capture(network, network.input);
    detail::set_launch_wrapper({});
    EXPECT_TRUE(agree(network.results_of(graph), whole.results_of(whole))) << "seed " << seed;
  }
}

}  // namespace
}  // namespace snug::test
