// The emulator must run right kernels as a GPU would, and show wrong ones.

#include "support/emulator.h"

#include <cmath>

#include "core/storage.h"
#include "jit/module.h"
#include "support/fixtures.h"
#include "support/guards.h"

namespace snug::test {
namespace {

/// An op of one kernel, whose body sees `in` and `out`.
class Snippet final : public Op {
 public:
  Snippet(std::string body, jit::Grid grid) : body_(std::move(body)), grid_(grid) {}

  std::string name() const override { return "snippet"; }
  void reference(const Operands& /*host*/) const override {}
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& target) const override {
    const std::string source = fmt::format(
        "extern \"C\" __global__ void __launch_bounds__(256) snippet(const f32* in, f32* out) {{\n"
        "await_inputs(); const int t = threadIdx.x;\n{}\n}}",
        body_);
    auto launch = std::make_unique<Launched>();
    launch->kernel = jit::load(source, target)->kernel("snippet");
    launch->grid = grid_;
    return launch;
  }

 private:
  struct Launched final : Launch {
    void enqueue(const Addresses& at) const override {
      kernel->launch(grid, at.stream, at.inputs[0], at.outputs[0]);
    }
    std::shared_ptr<const jit::Kernel> kernel;
    jit::Grid grid;
  };

  std::string body_;
  jit::Grid grid_;
};

/// `in` is 0, 1, 2 and so on.
Tensor run_snippet(const std::string& body, int64_t outputs, jit::Grid grid = {1, 64}) {
  std::vector<double> counting(256);
  for (size_t i = 0; i < counting.size(); ++i) counting[i] = static_cast<double>(i);
  Tensor out = empty({outputs});
  run(std::make_shared<Snippet>(body, grid), {tensor_of(counting)}, {out});
  return out;
}

constexpr std::array emulated_and_real = {Mode::emulated, Mode::gpu};
SNUG_SUITE(Kernels, emulated_and_real);

TEST_P(Kernels, ReduceThroughShufflesAndSharedMemory) {
  const std::string body = R"(
    __shared__ f32 warps[4];
    f32 x = in[blockIdx.x * blockDim.x + t];
    for (int mask = 16; mask > 0; mask /= 2) x += shuffle_xor(x, mask);
    if (t % 32 == 0) dynamic_shared<f32>()[t / 32] = warps[t / 32] = x;
    __syncthreads();
    if (t == 70) out[blockIdx.x] = warps[0] + warps[1] + dynamic_shared<f32>()[2] + warps[3];)";
  EXPECT_TRUE(has_values(run_snippet(body, 2, {2, 128, 16}), {127 * 64, 127 * 64 + 128 * 128}));
}

TEST_P(Kernels, VoteShuffleInSegmentsAndCount) {
  const std::string body = R"(
    if (t == 0) out[5] = 0;
    const int odd = __syncthreads_count(t % 2);
    atomicAdd(out + 5, 1.0f);
    const f32 up = __shfl_up_sync(~0u, in[t], 2, 8), down = __shfl_down_sync(~0u, in[t], 2, 8);
    if (t >= 16) return;
    const u32 votes = __ballot_sync(0xffff, t % 8 == 1);
    const f32 third = __shfl_sync(t < 8 ? 0xff : 0xff00, in[t], 3, 8);
    if (t == 9) out[0] = odd, out[1] = up, out[2] = down, out[3] = votes, out[4] = third;)";
  EXPECT_TRUE(has_values(run_snippet(body, 6), {32, 9, 11, 0x202, 11, 64}));
}

TEST_P(Kernels, RoundHalvesToEven) {
  const std::string body = R"(
    const f32 values[] = {2049, 2051, 65519, 65520, 0x1.8p-24f, -0x1p-14f};
    if (t < 6) out[t] = cast<f32>(cast<f16>(values[t]));
    if (t == 6) out[t] = cast<f32>(cast<bf16>(259.0f));)";
  EXPECT_TRUE(equal(run_snippet(body, 7), tensor_of({2048, 2052, 65504, INFINITY, 0x1p-23, -0x1p-14, 260})));
}

TEST(Emulator, ShowsAMissingBarrier) {
  const EmulatedGpu gpu;
  const Tensor out = run_snippet("__shared__ f32 s[64]; s[t] = 1; if (t == 0) out[0] = s[63];", 1);
  EXPECT_TRUE(has_values(out, {NAN}));
}

TEST(Emulator, ReportsFaults) {
  const EmulatedGpu gpu(75);
  const auto fails = [](const char* body, const char* words, jit::Grid grid = {1, 64}) {
    return throws<std::exception>([&] { run_snippet(body, 4, grid); }, {words});
  };
  EXPECT_TRUE(fails("store(out, load<4>(in + 1));", "misaligned access at jit/kernels/prelude.cuh"));
  EXPECT_TRUE(fails("store(out + 1, load<4>(in));", "misaligned access at jit/kernels/prelude.cuh"));
  EXPECT_TRUE(fails("__shared__ f32 s[8]; s[t] = 0;", "outside an array"));
  EXPECT_TRUE(fails("if (t < 5) out[t] = 0;", "past the end of an output"));
  EXPECT_TRUE(fails("if (t == 3) __syncthreads(); else __syncwarp();", "never comes"));
  EXPECT_TRUE(fails("dynamic_shared<f32>()[t] = 0;", "past its dynamic shared memory", {1, 64, 128}));
  EXPECT_TRUE(fails("dynamic_shared<f32>()[t] = 0;", "cannot launch", {1, 64, 65_KiB}));
  EXPECT_TRUE(fails("undeclared();", "does not compile"));
}

SNUG_SUITE(Guards, each_device);

TEST_P(Guards, ShowAWriteOnEitherSide) {
  for (const auto& [offset, side] : {std::pair(-1, "before the start"), std::pair(7, "past the end")}) {
    const std::shared_ptr<Storage> storage = guarded_storage(device(), 7);
    const auto check = [&] { check_guards(storage, "it", "a tensor"); };
    Tensor(storage, u8, Layout::contiguous({7})).assign(0);
    EXPECT_NO_THROW(check());
    Tensor(Storage::borrow(device(), storage->data() + offset, 1), u8, {}).assign(0);
    EXPECT_TRUE(throws<std::logic_error>(check, {side}));
  }
}

TEST(CompileOnly, CompilesForEachArchitecture) {
  SNUG_NEEDS_NVRTC();
  EXPECT_EQ(compile_kernels([] { run_snippet("out[t] = in[t];", 64); }), 4);
  const auto needs_sm80 = [] { run_snippet("static_assert(__CUDA_ARCH__ >= 800);", 1); };
  EXPECT_TRUE(throws<CudaError>([&] { compile_kernels(needs_sm80); }, {"sm_75"}));
}

}  // namespace
}  // namespace snug::test
