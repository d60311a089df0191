#include <snug/snug.h>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

Tensor soft_gate(const Tensor& x, const Tensor& gate) {
  const PointwiseOp op(
      "soft_gate", "a * b / (T(1) + fabs(b))", [](double a, double b) { return a * b / (1 + std::abs(b)); },
      [](const Backward& b) {
        const Tensor scale = 1 / (1 + abs(b.inputs[1]));
        return std::vector{b.grads[0] * b.inputs[1] * scale, b.grads[0] * b.inputs[0] * square(scale)};
      });
  return op(x, gate);
}

Tensor composite_gate(const Tensor& x, const Tensor& gate) { return x * gate / (1 + abs(gate)); }

/// Reverses a vector through the workspace, and adds a number.
struct Reverse : Op {
  std::string name() const override { return "reverse"; }
  void reference(const Operands& host) const override {
    std::vector<float> values = host.inputs[0].to_vector<float>();
    for (float& value : values) value += 7;
    std::copy(values.rbegin(), values.rend(), static_cast<float*>(host.outputs[0].data()));
  }
  int64_t workspace(const Operands& operands, const WorkspaceLimits& /*limits*/) const override {
    return operands.inputs[0].nbytes();
  }
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    const char* source = R"(
      extern "C" __global__ void reverse(const f32* __restrict__ x, f32* y, f32* scratch, i64 count, i64 added) {
        for (i64 i = threadIdx.x; i < count; i += blockDim.x) scratch[i] = x[i] + added;
        __syncthreads();
        for (i64 i = threadIdx.x; i < count; i += blockDim.x) y[i] = scratch[count - 1 - i];
      })";
    return prepare_kernel(
        {.source = source, .name = "reverse", .threads = 64, .numbers = {operands.inputs[0].size(), 7}},
        operands, target);
  }
};

Tensor reversed(const Tensor& x) {
  const Tensor y = empty(x.shape(), f32, x.device());
  run(std::make_shared<Reverse>(), {exp(x)}, {y});
  return y * 2;
}

SNUG_SUITE(CustomOps, every_mode);

TEST_P(CustomOps, AnExpressionMatchesItsReference) {
  for (const DType dtype : {f64, bf16})
    EXPECT_TRUE(matches_reference(soft_gate, {sample({3, 70}, dtype), sample({70}, dtype)}));
}

TEST_P(CustomOps, AKernelGetsItsOperandsWorkspaceAndNumbers) {
  EXPECT_TRUE(matches_reference(reversed, {sample({3000})}));
}

TEST(PointwiseOps, FuseAndHaveTheGradientThatTheyWereGiven) {
  const auto step = [](const Tensor& x) { return sum(soft_gate(x * 2, exp(x)) + 1, -1); };
  EXPECT_EQ(plan(step, Spec{{64, 64}}).kernels.size(), 1);

  const Tensor x = sample({3, 5}, f64), gate = sample({5}, f64);
  const auto got = value_and_grad([&] { return sum(square(soft_gate(x, gate))); }, {x, gate});
  const auto expected = value_and_grad([&] { return sum(square(composite_gate(x, gate))); }, {x, gate});
  EXPECT_TRUE(close(got.value, expected.value));
  for (const int i : {0, 1}) EXPECT_TRUE(close(got.grads[i], expected.grads[i]));
}

TEST(PointwiseOps, RefuseWhatTheyCannotDo) {
  const auto cube = [](double a) { return a * a * a; };
  const PointwiseOp op("cube", "a * a * a", cube);
  const Tensor x = sample({4});
  EXPECT_TRUE(throws<Error>([&] { op(x, x); }, {"cube", "1 tensor(s), not 2"}));
  EXPECT_TRUE(throws<TypeError>([&] { op(x.to(c64)); }, {"cube", "c64"}));
  EXPECT_TRUE(
      throws<Error>([&] { value_and_grad([&] { return sum(op(x)); }, {x}); }, {"cube has no gradient"}));
  EXPECT_TRUE(throws<Error>([&] { PointwiseOp("cube", "a", cube); }, {"another definition"}));
}

TEST(CustomOpNames, MayHaveTheNameOfOneOfSnugs) {
  const Tensor x = sample({40, 40}), w = sample({40, 40});
  for (const char* name : {"relu", "clip", "dither", "box_muller"}) {
    const PointwiseOp op(name, "a - 7", [](double a) { return a - 7; });
    // The product must not take it for an epilogue that it knows.
    const auto step = [&] { return op(matmul(x, w)); };
    const auto graph = Pool().capture(step);
    EXPECT_EQ(graph.plan().kernels.back().name, name);
    EXPECT_TRUE(close(graph(), matmul(x, w) - 7)) << name;
  }
  EXPECT_TRUE(equal(relu(x), maximum(x, 0)));
}

TEST(CustomKernels, CompileForEveryGpuOrSayWhyNot) {
  SNUG_NEEDS_NVRTC();
  EXPECT_GT(compile_kernels([] { soft_gate(reversed(sample({8})), sample({8})); }), 0);
  const Target target = compile_only_target(90);
  EXPECT_TRUE(throws<CudaError>(
      [&] {
        prepare_kernel({"\nint x = missing;", "k"}, {}, target);
      },
      {"(2)", "missing"}));
  EXPECT_TRUE(
      throws<Error>([&] { prepare_kernel({.name = "k", .threads = 2048}, {}, target); }, {"2048 threads"}));
  EXPECT_TRUE(
      throws<Error>([&] { prepare_kernel({.name = "k", .blocks = 1LL << 32}, {}, target); }, {"blocks"}));
  for (const char* parameters :
       {"", "f32* x", "f32* x, int n", "f32* x, f64 n", "i64 n, f32* x", "f32* x, i64 n, i64 m"}) {
    const KernelCall call{.source = fmt::format("extern \"C\" __global__ void k({}) {{}}", parameters),
                          .name = "k",
                          .numbers = {5}};
    EXPECT_TRUE(throws<CudaError>([&] { prepare_kernel(call, {.outputs = {sample({5})}}, target); },
                                  {"k must take 1 pointer(s) and then 1 i64"}));
  }
}

}  // namespace
}  // namespace snug::test
