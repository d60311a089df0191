// What a plan says of each kernel: its scope, its implementation, its shapes and its expected time.

#include <snug/snug.h>

#include <set>
#include <thread>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using internal::mentions;
using Names = std::set<std::string>;

Names scopes_of(const Plan& plan, std::string_view op = "") {
  Names scopes;
  for (const PlannedKernel& kernel : plan.kernels) {
    if (kernel.name.find(op) != std::string::npos) scopes.insert(kernel.scope);
  }
  return scopes;
}

std::string open_scope() { return SourceLine::last_call().scope; }

template <class Step, class... Specs>
PlannedKernel only_kernel(Step step, const Specs&... specs) {
  const Plan planned = plan(step, specs...);
  EXPECT_EQ(planned.kernels.size(), 1);
  return planned.kernels.at(0);
}

TEST(Scopes, NestWithoutRepeatingAPathAndEndWithTheirBlock) {
  const auto inside = [](std::string_view name) {
    const nn::Scope scope(name);
    return open_scope();
  };
  {
    const nn::Scope scope(std::string("layer3"));
    EXPECT_EQ(inside("conv2"), "layer3.conv2");
    EXPECT_EQ(inside("layer3.conv2"), "layer3.conv2");
    EXPECT_EQ(inside("layer30"), "layer3.layer30");
    EXPECT_EQ(inside(""), "layer3");
    std::thread([] { EXPECT_EQ(open_scope(), ""); }).join();
  }
  EXPECT_EQ(open_scope(), "");
}

TEST(Scopes, AreOpenedByLayersAndInheritedByGradientsAndCheckpoints) {
  nn::Parameters parameters;
  const nn::Embedding words(parameters, "words", 10, 32);
  const nn::LayerNorm norm(parameters, "norm", 32);
  const nn::Linear up(parameters, "up", 32, 32), down(parameters, "down", 32, 32);
  const nn::RMSNorm last(parameters, "last", 32);
  const auto step = [&](const Tensor& ids) {
    const auto loss = [&] {
      const nn::Scope scope("model");
      return sum(last(checkpoint([&] { return down(tanh(up(norm(words(ids))))); })));
    };
    return value_and_grad(loss, parameters.tensors()).grads;
  };
  const Spec ids{{64}, i64};
  EXPECT_EQ(scopes_of(plan(step, ids), "matmul"), (Names{"model.down", "model.up"}));
  EXPECT_EQ(scopes_of(plan({.optimize = false}, step, ids)),
            (Names{"", "model", "model.down", "model.last", "model.norm", "model.up", "model.words"}));
  EXPECT_EQ(open_scope(), "");
}

TEST(Scopes, SurviveTilingAndRecomputing) {
  const Tensor w = empty({256, 4096}, f32, Device::meta());
  const auto step = [&](const Tensor& x) {
    const auto loss = [&] {
      const nn::Scope scope("head");
      return sum(square(tanh(matmul(x, w))));
    };
    return value_and_grad(loss, {w}).grads;
  };
  const Plan planned = plan({.budget = 48_MiB}, step, Spec{{8192, 256}});
  ASSERT_FALSE(planned.measures.empty());
  EXPECT_EQ(scopes_of(planned), Names{"head"});
}

TEST(Scopes, OfLoopsInOneLaunchAreTheOneThatHoldsThemAll) {
  const auto shared_by = [](const char* first, const char* second) {
    const auto in = [](const char* name, const Tensor& x) {
      const nn::Scope scope(name);
      return exp(x);
    };
    const auto step = [&](const Tensor& a, const Tensor& b) {
      return std::pair{in(first, a), in(second, b)};
    };
    return only_kernel(step, Spec{{8}}, Spec{{9}}).scope;
  };
  EXPECT_EQ(shared_by("net.a", "net.a"), "net.a");
  EXPECT_EQ(shared_by("net.a", "net.ab"), "net");
  EXPECT_EQ(shared_by("net.a", "net"), "net");
  EXPECT_EQ(shared_by("net", "network"), "");
}

TEST(PlannedKernels, HaveTheirShapesAndTheirPartOfTheTime) {
  const auto step = [](const Tensor& x, const Tensor& w) { return sum(matmul(x, w), 1); };
  const Plan planned = plan(step, Spec{{64, 32}, bf16}, Spec{{32, 48}, bf16});
  ASSERT_EQ(planned.kernels.size(), 2);
  EXPECT_TRUE(mentions(kernel_table(planned), {"cuBLASLt", "bf16 (64, 32), bf16 (32, 48) -> bf16 (64, 48)",
                                               "generated reduction", "bf16 (64, 48) -> bf16 (64, 1)"}));
  EXPECT_DOUBLE_EQ(planned.kernels[0].expected_seconds + planned.kernels[1].expected_seconds,
                   planned.expected_seconds);
}

TEST(PlannedKernels, NameASlowPathAndExpectItToBeSlow) {
  const auto product = [](const Tensor& a) { return matmul(a, transpose(a)); };
  const PlannedKernel library = only_kernel(product, Spec{{2048, 2048}, f16});
  const PlannedKernel general = only_kernel(product, Spec{{2048, 2048}, i32});
  EXPECT_EQ(library.implementation, "cuBLASLt");
  EXPECT_EQ(general.implementation, "general kernel");
  EXPECT_GT(general.expected_seconds, 4 * library.expected_seconds);

  const auto attend = [](const Tensor& q) { return attention(q, q, q); };
  EXPECT_EQ(only_kernel(attend, Spec{{1, 2, 128, 64}, bf16}).implementation, "cuDNN");
  EXPECT_EQ(only_kernel(attend, Spec{{1, 2, 128, 64}, f64}).implementation, "general kernel");
}

TEST(PlannedKernels, LeaveOutTheScoresThatAWindowHides) {
  const auto seconds = [](int64_t window) {
    const auto step = [&](const Tensor& q) {
      const Tensor positions = arange(8192, q.device());
      return attention(q, q, q, {.causal = true, .mask = expand_dims(positions, 1) - positions < window});
    };
    return only_kernel(step, Spec{{1, 32, 8192, 128}, bf16}).expected_seconds;
  };
  // Of the causal triangle, a window of half the length keeps 3/4, and one of an eighth 15/64.
  EXPECT_NEAR(seconds(4096) / seconds(8192), 0.75, 0.03);
  EXPECT_NEAR(seconds(1024) / seconds(8192), 0.23, 0.03);
}

/// An op of a user's that is only planned.
class Estimated final : public Op {
 public:
  explicit Estimated(const KernelEstimate& estimate) : estimate_(estimate) {}

  std::string name() const override { return "mine"; }
  void reference(const Operands& /*host*/) const override {}
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    return nullptr;
  }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override { return estimate_; }

 private:
  KernelEstimate estimate_;
};

TEST(PlannedKernels, FollowTheEstimateOfAUsersOp) {
  const auto planned = [](const KernelEstimate& estimate) {
    const auto step = [&](const Tensor& x) {
      Tensor out = empty_like(x);
      run(std::make_shared<Estimated>(estimate), {x}, {out});
      return out;
    };
    return only_kernel(step, Spec{{1 << 28}});
  };
  const PlannedKernel plain = planned({});
  const PlannedKernel slow = planned({.implementation = "CUB", .memory_efficiency = 0.5});
  EXPECT_EQ(plain.implementation, "custom");
  EXPECT_EQ(slow.implementation, "CUB");
  EXPECT_NEAR(slow.expected_seconds / plain.expected_seconds, 2, 0.01);
  EXPECT_TRUE(throws<Error>([&] { planned({.flop_efficiency = 0}); }, {"mine", "kernel_estimate"}));
}

SNUG_SUITE(CapturedKernels, each_device);

TEST_P(CapturedKernels, NameTheImplementationThatWasPrepared) {
  const auto step = [](const Tensor& a, const Tensor& q) {
    return std::pair{matmul(a, a), attention(q, q, q)};
  };
  const auto graph = Pool().capture(step, Spec{{64, 64}, i32}, Spec{{1, 2, 32, 16}, f32});
  ASSERT_EQ(graph.plan().kernels.size(), 2);
  for (const PlannedKernel& kernel : graph.plan().kernels) EXPECT_EQ(kernel.implementation, "general kernel");
}

TEST(PlannedKernels, CountOverlappingReadsOnce) {
  const auto step = [](const Tensor& x) {
    return slice(x, 0, 0, -2) + slice(x, 0, 1, -1) + slice(x, 0, 2, {});
  };
  EXPECT_EQ(only_kernel(step, Spec{{1002}}).traffic, (1002 + 1000) * 4);
}

}  // namespace
}  // namespace snug::test
