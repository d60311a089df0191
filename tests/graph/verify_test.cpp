#include <snug/snug.h>

#include "core/storage.h"
#include "graph/random_program.h"
#include "jit/module.h"
#include "runtime/kernels.h"
#include "support/fixtures.h"
#include "support/planted_faults.h"
#include "verify/compare.h"
#include "verify/sampling.h"
#include "verify/values.h"

namespace snug::test {
namespace {

SNUG_SUITE(Verify, each_device);

/// Doubles contiguous f32 values, except that its kernel is 0.1% off in the last element.
class FaultyDouble final : public Op {
 public:
  std::string name() const override { return "faulty_double"; }

  void reference(const Operands& host) const override {
    host.outputs[0].assign(host.inputs[0] * 2);
    // A replay on the CPU has no other kernel than this. It alone runs on borrowed memory.
    if (host.outputs[0].storage()->buffer() == nullptr) select(host.outputs[0], 0, -1) *= 1.001;
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    struct Kernel final : Launch {
      std::shared_ptr<const jit::Kernel> kernel;
      int64_t count = 0;
      void enqueue(const Addresses& at) const override {
        kernel->launch({ceil_div(count, 256)}, at.stream, at.inputs[0], at.outputs[0], count);
      }
    };
    auto launch = std::make_unique<Kernel>();
    launch->count = operands.inputs[0].size();
    launch->kernel = jit::load(R"(extern "C" __global__ void faulty(const f32* x, f32* y, i64 count) {
                                    await_inputs();
                                    const i64 i = blockIdx.x * 256ll + threadIdx.x;
                                    if (i < count) y[i] = x[i] * (i == count - 1 ? 2.002f : 2);
                                  })",
                               target)
                         ->kernel("faulty");
    return launch;
  }

  std::vector<ParallelAxis> parallel_axes(const Operands& /*operands*/) const override {
    return {{{0}, {0}}};
  }
};

Tensor with_a_fault(const Tensor& x) {
  const Tensor doubled = empty_like(x);
  run(std::make_shared<FaultyDouble>(), {exp(x)}, {doubled});
  return sqrt(doubled);
}

TEST_P(Verify, NamesAPlantedFault) {
  const Tensor x = rand({100'000});
  const auto graph = Pool().capture(with_a_fault, x);
  for (const double largest_whole : {VerifyOptions{}.largest_whole, 50'000.0}) {
    const Verification check = verify(graph, {x}, {.largest_whole = largest_whole});
    EXPECT_EQ(check.is_sampled, largest_whole == 50'000);
    ASSERT_FALSE(check.ok());
    EXPECT_EQ(check.first_failure()->what, "kernel 1 (faulty_double)");
    EXPECT_TRUE(check.kernels[0].ok() && check.kernels[2].ok());
    EXPECT_TRUE(internal::mentions(fmt::format("{}", check), {"FAILED", "faulty_double", "verify_test.cpp"}));
  }
}

TEST_P(Verify, PassesARightStepAndLeavesItsStateAlone) {
  const Tensor w = randn({32, 16}).set_name("w");
  const Tensor w_before = clone(w);
  const auto step = [&](const Tensor& x) {
    const Tensor y = softmax(matmul(x, w) + randn({16}));
    w -= 0.1 * matmul(transpose(x), y);
    x *= 2;
    return std::tuple(y.to(bf16), argmax(y, -1));
  };
  const Tensor x = randn({8, 32});
  const Tensor x_before = clone(x);
  const Tensor generator_before = clone(generator_state());
  const auto graph = Pool().capture(step, x);

  const Verification check = verify(graph, {x}, {.each_kernel = true});
  EXPECT_TRUE(check.ok()) << to_string(check);
  EXPECT_EQ(check.results.size(), 5);
  EXPECT_GE(check.kernels.size(), graph.plan().kernels.size());
  const Verification sampled = verify(graph, {x}, {.largest_whole = 1000});
  EXPECT_TRUE(sampled.ok() && sampled.is_sampled) << to_string(sampled);
  EXPECT_TRUE(equal(w, w_before));
  EXPECT_TRUE(equal(x, x_before));
  EXPECT_TRUE(equal(generator_state(), generator_before));
}

TEST_P(Verify, AllowsForCancellation) {
  const Tensor x = randn({5000}) + 100;
  const Verification check = verify(Pool().capture([](const Tensor& t) { return sum(t - mean(t)); }, x), x);
  EXPECT_TRUE(check.ok()) << to_string(check);
}

TEST_P(Verify, AllowsForASumOfExactTermsThatCancel) {
  const Tensor half = randn({20'000, 4}, bf16);
  const Tensor x = concat({half, -half});
  const auto step = [](const Tensor& t) { return sum(t.to(f32) * 0.3, 0); };
  const Verification check = verify(Pool().capture(step, x), x);
  EXPECT_TRUE(check.ok()) << to_string(check);
}

TEST_P(Verify, SeesPastAMaskOfHugeValues) {
  const Tensor x = randn({32, 32});
  const Tensor mask = triu(full({32, 32}, -1e9), 1);
  PlantedFaults faults(device());
  const auto graph = Pool().capture([&](const Tensor& t) { return cumsum(t) + mask; }, x);
  EXPECT_TRUE(verify(graph, x).ok());
  for (const double factor : {0.0, -1.0, 10.0}) {
    faults.plant(0, factor);
    const Verification check = verify(graph, {x}, {.each_kernel = false});
    EXPECT_FALSE(check.results.at(0).ok()) << factor;
    EXPECT_FALSE(check.kernels.at(0).ok()) << factor;
  }
}

TEST_P(Verify, JudgesStateByItsChange) {
  const Tensor w = randn({64, 64}) + 4;
  const Tensor g = randn({64, 64}, bf16);
  PlantedFaults faults(device());
  // The roundings of the bf16 part are more than the update's share of the weight.
  const auto graph =
      Pool().capture([&](const Tensor& t) { w.assign(w * 0.999 - 1e-3 * cumsum(t).to(f32)); }, g);
  EXPECT_TRUE(verify(graph, g).ok());
  for (const double factor : {0.0, -1.0, 1.5}) {
    faults.plant(0, factor);
    EXPECT_FALSE(verify(graph, g).results.at(0).ok()) << factor;
  }
}

TEST_P(Verify, ChecksAnUpdateThatItsDtypeHides) {
  const Tensor w = (rand({64, 64}) + 1).to(bf16).set_name("w");
  const Tensor g = randn({64, 64}, bf16);
  PlantedFaults faults(device());
  const auto graph = Pool().capture([&](const Tensor& t) { w -= 1e-5 * cumsum(t); }, g);
  const Verification right = verify(graph, g);
  EXPECT_TRUE(right.ok());
  EXPECT_TRUE(internal::mentions(to_string(right), {"not checked: state 'w': its change"}));
  for (size_t kernel = 0; kernel < graph.plan().kernels.size(); ++kernel) {
    for (const double factor : {0.0, -1.0, 10.0}) {
      faults.plant(kernel, factor);
      const Verification check = verify(graph, g);
      EXPECT_TRUE(check.results.at(0).ok());
      EXPECT_TRUE(names_kernel(check, kernel)) << factor << ": " << to_string(check);
    }
  }
}

SNUG_SUITE(VerifyKernels, gpu_only);

TEST_P(VerifyKernels, ChecksAHiddenTermThatDependsOnTheWeight) {
  const PointwiseOp wrong_sign("wrong_sign", "-a", [](double a) { return a; });
  const Tensor w = (rand({64, 64}) + 1).to(bf16);
  const auto in_place = Pool().capture([&] { w -= 1e-5 * wrong_sign(w); });
  EXPECT_TRUE(names_kernel(verify(in_place), 0));
  const auto returned = Pool().capture([&](const Tensor& t) { return t - 1e-5 * wrong_sign(t); }, w);
  EXPECT_TRUE(names_kernel(verify(returned, w), 0));
}

TEST(VerifyReplay, HoldsTheReplayToWhatItsKernelsGive) {
  // Right when it is launched alone, which `verify` does after each replay.
  struct WrongInReplays final : Launch {
    WrongInReplays(const Node& of, std::unique_ptr<Launch> launch) : node(of), right(std::move(launch)) {}
    void enqueue(const Addresses& at) const override {
      right->enqueue(at);
      if (calls++ % 2 == 0) detail::with_addresses(node, at, Device::cpu()).outputs[0] *= 1.03;
    }
    const Node& node;
    std::unique_ptr<Launch> right;
    mutable int calls = 0;
  };
  detail::set_launch_wrapper([](const Node& node, size_t position, std::unique_ptr<Launch> right) {
    return position == 0 ? std::make_unique<WrongInReplays>(node, std::move(right)) : std::move(right);
  });
  const Tensor x = randn({8, 64}, bf16, Device::cpu());
  const auto graph =
      Pool(Device::cpu()).capture([](const Tensor& t) { return cumsum(cumsum(cumsum(t), 0)); }, x);
  detail::set_launch_wrapper({});

  const Verification check = verify(graph, x);
  ASSERT_FALSE(check.ok());
  EXPECT_EQ(check.first_failure()->what, "output 0");
  EXPECT_TRUE(verify(graph, {x}, {.each_kernel = false}).ok());
}

TEST(VerifyEquality, LetsAKernelFindItsOwnTanhEqualToAValueWithinItsRoundings) {
  // As if its tanh differed from the reference's by as much as the value does.
  detail::set_launch_wrapper([](const Node& node, size_t /*position*/, std::unique_ptr<Launch> /*right*/) {
    return jit::make_launch([&node](const Addresses& at) {
      detail::with_addresses(node, at, Device::cpu()).outputs[0].assign(true);
    });
  });
  const Tensor x = rand({64}, f64, Device::cpu()) + 0.5;
  const auto graph =
      Pool(Device::cpu()).capture([](const Tensor& t, const Tensor& m) { return tanh(t) == m; }, x, x);
  detail::set_launch_wrapper({});
  const auto allows = [&](double factor) { return verify(graph, x, tanh(x) * factor).kernels.at(0).ok(); };
  EXPECT_TRUE(allows(1 + 0x1p-51));
  EXPECT_FALSE(allows(1 + 0x1p-40));
}

TEST_P(Verify, FindsAFaultThatTheRoundingsOfADeepStepHide) {
  const Tensor w = (randn({64, 64}) / 8).to(bf16);
  const auto step = [&](Tensor x) {
    for (int block = 0; block < 8; ++block) x = layer_norm(x + matmul(gelu(matmul(x, w)), w), {}, {});
    return x;
  };
  const Tensor x = randn({32, 64}, bf16);
  PlantedFaults faults(device());
  const auto graph = Pool().capture(step, x);
  EXPECT_TRUE(verify(graph, x).ok());
  const size_t last = graph.plan().kernels.size() - 1;
  faults.plant(last, 1.1);
  EXPECT_TRUE(names_kernel(verify(graph, x), last));
}

TEST_P(Verify, SaysWhatItCouldNotCheck) {
  const auto graph = Pool().capture([](const Tensor& t) { return log(t); }, Spec{{4}, f32});
  const Verification blind = verify(graph, full({4}, -1.0));
  EXPECT_FALSE(blind.ok());
  EXPECT_EQ(blind.results.at(0).compared, 0);
  EXPECT_TRUE(internal::mentions(to_string(blind), {"FAILED", "nothing of", "NaN"}));

  const Tensor mixed = tensor_of({-1, 0, 1, 2});
  const Verification partial = verify(graph, mixed);
  EXPECT_TRUE(partial.ok());
  EXPECT_TRUE(internal::mentions(to_string(partial), {"3 of the 4", "not checked: output 0", "NaN"}));
  EXPECT_TRUE(verify(graph, full({4}, 2.0)).unchecked().empty());
  EXPECT_TRUE(internal::mentions(to_string(verify(graph, {mixed}, {.each_kernel = false})), {"the kernels"}));

  const Tensor many = rand({100'000});
  const Verification sampled =
      verify(Pool().capture([](const Tensor& t) { return exp(t); }, many), {many}, {.largest_whole = 1e5});
  EXPECT_TRUE(sampled.ok());
  EXPECT_TRUE(internal::mentions(to_string(sampled), {"sampled", "not checked: the elements between"}));
  const Tensor none = empty({0});
  EXPECT_TRUE(verify(Pool().capture([](const Tensor& t) { return exp(t); }, none), none).ok());
}

TEST_P(Verify, RaisesNoAlarmForRightPrograms) {
  using Kind = RandomProgram::Kind;
  constexpr std::array kinds = {std::pair{Kind::gradients, bf16}, std::pair{Kind::gradients, f32},
                                std::pair{Kind::gradients, bf16}, std::pair{Kind::gradients, f16},
                                std::pair{Kind::spectra, f64},    std::pair{Kind::integers, i64},
                                std::pair{Kind::gradients, f64}};
  for (unsigned i = 0; i < program_count(device().is_cuda() ? 7 : 35); ++i) {
    const unsigned seed = first_seed() + i;
    const auto [kind, dtype] = kinds[seed % kinds.size()];
    const auto passes = [&, dtype = dtype](const RandomProgram& program) {
      std::vector<Tensor> inputs = mirror(program.inputs(), device());
      for (Tensor& t : inputs) t = is_inexact(dtype) ? t.to(dtype) : t;
      const AnyGraph graph =
          Pool(device(), {.tune = false}).capture_list(program.step(), {inputs.begin(), inputs.end()});
      const Verification check = verify(graph, inputs);
      return testing::AssertionResult(check.ok()) << to_string(check);
    };
    EXPECT_TRUE(holds_for({kind, seed}, passes));
  }
}

TEST(Scales, AreNotSetByAFewHugeValues) {
  std::vector<double> values = randn({1000}, f64, Device::cpu()).to_vector<double>();
  EXPECT_GT(detail::robust_scale(values), 0.1);
  std::fill_n(values.begin(), 500, -1e9);
  EXPECT_LT(detail::robust_scale(values), 8);
  EXPECT_EQ(detail::robust_scale(std::vector{0.0, -3.0, 3.0, 3.0, 3.0}),
            detail::root_mean_square(std::vector{0.0, 3.0, 3.0, 3.0, 3.0}));
}

/// Compares `got` with a reference that is `function` of how many roundings its input has moved.
Check compared_with(double got, const std::function<double(double)>& function) {
  const auto reference = [&](std::optional<detail::Nudge> nudge) {
    return std::vector{
        tensor_of({function(!nudge ? 0 : nudge->roundings * (nudge->number % 2 == 0 ? 1 : -1))})};
  };
  return detail::compare({tensor_of({got})}, reference, {0}).at(0);
}

TEST(Tolerances, AllowAJumpOnlyIfRoundingCanReachIt) {
  const auto jumping_at = [](double edge) { return [edge](double moved) { return moved > edge ? -1 : 1; }; };
  EXPECT_TRUE(compared_with(-1, jumping_at(2)).ok());
  EXPECT_FALSE(compared_with(-1.5, jumping_at(2)).ok());
  EXPECT_FALSE(compared_with(-1, jumping_at(5)).ok());
}

TEST(Tolerances, OfASumFollowItsTermsThoughTheResultIsSmall) {
  // A result of 1, from terms of 100.
  const auto reference = [](std::optional<detail::Nudge> nudge) {
    return std::vector{tensor_of({nudge && nudge->scatters ? 1 + 100 * detail::scatter_share : 1})};
  };
  const auto passes = [&](double got, bool follows_terms) {
    return detail::compare({tensor_of({got})}, reference, {1e-5}, {.follows_terms = follows_terms})
        .at(0)
        .ok();
  };
  EXPECT_TRUE(passes(1.001, true));
  EXPECT_FALSE(passes(1.001, false));
  EXPECT_FALSE(passes(1.01, true));
}

TEST(Tolerances, AllowASmoothResultEightRoundingsOfItsInput) {
  EXPECT_TRUE(compared_with(7.9, std::identity{}).ok());
  EXPECT_FALSE(compared_with(8.1, std::identity{}).ok());
}

TEST(Samples, IncludeTheEndsAndTheMarks) {
  const Tensor huge = empty({140000, 8, 4096}, bf16, Device::meta());
  const std::vector<Tensor> slices = detail::sample(huge);
  const int64_t mark = int64_t{1} << 31;
  for (const int64_t element :
       {int64_t{0}, mark / 2, mark - 1, mark, 2 * mark - 1, 2 * mark, huge.size() - 1}) {
    const Tensor one = select(flatten(huge), 0, element);
    EXPECT_TRUE(std::any_of(slices.begin(), slices.end(), [&](const Tensor& w) {
      return may_overlap(w, one);
    })) << element;
  }
  for (const Tensor& sliced : slices) EXPECT_LE(sliced.size(), 1 << 16);
}

}  // namespace
}  // namespace snug::test
