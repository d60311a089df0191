// What cuBLASLt is asked to do, checked without a GPU by giving the same calls to a plain BLAS.

#include <snug/snug.h>

#include "gemm/address_lists.h"
#include "gemm/blas_calls.h"
#include "gemm/gemm_op.h"
#include "gemm/tiled.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using namespace gemm;

void plain_blas(const Problem& call, const ByRole<void*>& operands) {
  const auto reader = [&](Role role, int64_t batch) {
    const BlasMatrix matrix = as_blas_matrix(call, role).value();
    float* data =
        static_cast<float*>(operands[role]) + (call.batch.empty() ? 0 : batch * call.batch[0].stride[role]);
    return [=](int64_t i, int64_t j) -> float& {
      return data[matrix.transposed ? j + i * matrix.leading : i + j * matrix.leading];
    };
  };
  for (int64_t batch = 0; batch < call.batch_size(); ++batch) {
    const auto a = reader(left, batch);
    const auto b = reader(right, batch);
    const auto c = reader(call.has(residual) ? residual : result, batch);
    const auto d = reader(result, batch);
    for (int64_t point = 0; point < call.m.size * call.n.size; ++point) {
      const int64_t i = point % call.m.size;
      const int64_t j = point / call.m.size;
      float sum =
          (call.has(residual) ? c(i, j) : 0) + (call.has(bias) ? static_cast<float*>(operands[bias])[i] : 0);
      for (int64_t term = 0; term < call.k.size; ++term) sum += a(i, term) * b(term, j);
      d(i, j) = sum;
    }
  }
}

/// Checks the calls' limits, alignments and result, and returns how many there were.
int64_t checked_call_count(const std::vector<Tensor>& inputs, const Tensor& out) {
  Addresses at{.outputs = {out.data()}};
  for (const Tensor& t : inputs) at.inputs.push_back(t.data());
  int64_t count = 0;
  for (const BlasCalls& calls : to_blas_calls(Problem({inputs, {out}}, {}), /*workspace=*/0)) {
    EXPECT_LE(calls.call.batch_size(), 65535);
    EXPECT_LE(std::max(calls.call.m.size, calls.call.n.size), 65535 * 32);
    for (int64_t i = 0; i < calls.count(); ++i, ++count) {
      const ByRole<void*> operands = calls.addresses(at, i);
      for (const Role role : {left, right, result}) {
        EXPECT_EQ(reinterpret_cast<intptr_t>(operands[role]) % calls.call[role].alignment, 0);
      }
      plain_blas(calls.call, operands);
    }
  }
  const Tensor expected = empty(out.shape());
  GemmOp({}, "matmul").reference({inputs, {expected}});
  EXPECT_TRUE(count == 0 || close(out, expected));
  return count;
}

TEST(BlasCalls, FoldABatchIntoTheRows) {
  const Operands operands{{sample({2, 3, 4, 8}), broadcast_to(sample({8, 5}), {2, 3, 8, 5})},
                          {empty({2, 3, 4, 5})}};
  const Problem problem(operands, {});
  EXPECT_TRUE(problem.batch.empty());
  EXPECT_EQ(problem.n.size, 24);
  EXPECT_EQ(checked_call_count(operands.inputs, operands.outputs[0]), 1);
}

TEST(BlasCalls, TakeTransposesAndAddendsInAnyOrder) {
  const Tensor a = transpose(sample({8, 12}));
  const Tensor b = slice(sample({8, 11}), 1, 1, 5);
  const Tensor along_rows = broadcast_to(sample({12, 1}), {12, 4});
  const Tensor along_columns = broadcast_to(sample({4}), {12, 4});
  EXPECT_EQ(checked_call_count({a, b, sample({12, 4}), along_columns}, empty({12, 4})), 1);
  EXPECT_EQ(checked_call_count({a, b, along_rows, transpose(sample({4, 12}))}, transpose(empty({4, 12}))), 1);
  EXPECT_EQ(checked_call_count({a, b, along_rows}, empty({12, 4})), 0);
  EXPECT_EQ(checked_call_count({flip(a, 1), b}, empty({12, 4})), 0);
}

TEST(BlasCalls, RepeatAlongTheSmallerOfTwoBatchAxes) {
  const Tensor heads = transpose(sample({2, 5, 3, 7}), 1, 2);
  EXPECT_EQ(checked_call_count({heads, transpose(heads)}, empty({2, 3, 5, 5})), 2);
  EXPECT_EQ(checked_call_count({flip(sample({3, 2, 5}), 0), sample({3, 5, 3})}, empty({3, 2, 3})), 3);
}

TEST(BlasCalls, AreSplitAtTheGridsLimits) {
  EXPECT_EQ(checked_call_count({sample({140000, 2, 2}), sample({140000, 2, 3})}, empty({140000, 2, 3})), 3);
  EXPECT_EQ(checked_call_count({sample({2'100'000, 2}), sample({2, 2})}, empty({2'100'000, 2})), 2);
}

TEST(GemmWorkspace, GrowsWithTheProblemUpToTheLimit) {
  const auto bytes = [](int64_t side, int64_t limit) {
    const Tensor t = empty({side, side}, Device::meta());
    return GemmOp({}, "matmul").workspace({{t, t}, {t}}, {.gemm = limit});
  };
  EXPECT_EQ(bytes(4, 32_MiB), 0);
  EXPECT_LT(bytes(128, 32_MiB), 1_MiB);
  EXPECT_EQ(bytes(4096, 32_MiB), 32_MiB);
  EXPECT_EQ(bytes(4096, 0), 0);
}

TEST(TiledMatmul, AppliesEveryEpilogue) {
  const std::vector<Tensor> inputs = {sample({2, 70, 33}), sample({2, 33, 20}, i8, {-3, 3}),
                                      broadcast_to(sample({70, 1}), {2, 70, 20}), sample({2, 70, 20}, f16)};
  for (const Activation activation : {Activation::relu, Activation::gelu_tanh}) {
    const auto op = std::make_shared<GemmOp>(Settings{.activation = activation}, "matmul");
    const Tensor expected = empty({2, 70, 20});
    run(op, inputs, {expected});
    const EmulatedGpu gpu;
    const Tensor got = empty({2, 70, 20});
    run(op, inputs, {got});
    EXPECT_TRUE(close(got, expected));
  }
}

TEST(AddressLists, NameEveryMatrixOfTwoBatchAxes) {
  const Tensor heads = transpose(sample({5, 4, 3, 7}), 1, 2);
  const Tensor out = empty({5, 3, 4, 4});
  const std::vector<BlasCalls> calls = to_blas_calls(Problem({{heads, transpose(heads)}, {out}}, {}));
  ASSERT_EQ(calls.size(), 1);
  EXPECT_EQ(calls[0].count(), 1);

  const Tensor workspace = empty({calls[0].list_bytes()}, u8);
  prepare_address_lists(calls[0].call, emulated_target())
      ->enqueue({{heads.data(), heads.data()}, {out.data()}, workspace.data()});
  const ByRole<void*> lists = address_lists(calls[0].call, workspace.data());
  for (int64_t i = 0; i < 15; ++i) {
    const auto matrix = [&](const Tensor& t) { return select(select(t, 0, i / 3), 0, i % 3).data(); };
    EXPECT_EQ(static_cast<void**>(lists[left])[i], matrix(heads));
    EXPECT_EQ(static_cast<void**>(lists[result])[i], matrix(out));
  }
}

/// A product on a kernel that otherwise runs only if it wins a race.
struct RivalProduct final : Op {
  static constexpr Settings settings{.activation = Activation::relu};
  decltype(&prepare_small) prepare_kernel;

  explicit RivalProduct(decltype(&prepare_small) kernel) : prepare_kernel(kernel) {}

  std::string name() const override { return "rival_product"; }
  void reference(const Operands& host) const override { GemmOp(settings, name()).reference(host); }
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_kernel(Problem(operands, settings), target);
  }
};

Tensor matrices(int64_t batch, int64_t rows, int64_t columns, bool is_transposed) {
  return is_transposed ? transpose(sample({batch, columns, rows})) : sample({batch, rows, columns});
}

SNUG_SUITE(SmallMatmul, kernel_modes);

TEST_P(SmallMatmul, MatchesTheReference) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& bias) {
    Tensor out = empty({a.shape(0), a.shape(1), b.shape(2)});
    run(std::make_shared<RivalProduct>(prepare_small), {a, b, broadcast_to(bias, out.shape())}, {out});
    return out;
  };
  for (const int64_t k : {10, 100, 530}) {
    EXPECT_TRUE(matches_reference(step, {sample({2, 35, k}), transpose(sample({2, 20, k})), sample({20})}))
        << k;
  }
  EXPECT_TRUE(matches_reference(step, {transpose(sample({1, 256, 32})), sample({1, 256, 48}), sample({48})}));
}

TEST_P(SmallMatmul, SlicesLongSumsInEveryLayout) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& addend) {
    Tensor out = clone(addend);
    run(std::make_shared<RivalProduct>(prepare_sliced_k), {a, b, out}, {out});
    return out;
  };
  // The larger batch takes the larger tile.
  for (const auto& [batch, k] : {std::pair{1, 900}, {1, 256}, {20, 324}}) {
    for (int layout = 0; layout < 4; ++layout) {
      EXPECT_TRUE(matches_reference(step, {matrices(batch, 36, k, layout % 2 == 1),
                                           matrices(batch, k, 44, layout >= 2), sample({batch, 36, 44})}))
          << batch << " " << k << " " << layout;
    }
  }
}

SNUG_SUITE(NarrowMatmul, kernel_modes);

TEST_P(NarrowMatmul, MatchesTheReferenceInEveryLayout) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& addend) {
    Tensor out = clone(addend);
    run(std::make_shared<RivalProduct>(prepare_narrow), {a, b, out}, {out});
    return out;
  };
  // Either side is the short one. The sums end with a stage, in one, and before the first.
  const std::vector<std::array<int64_t, 3>> sizes = {
      {80, 43, 301}, {391, 40, 75}, {33, 5, 257}, {270, 17, 10}};
  for (int layout = 0; const auto& [m, k, n] : sizes) {
    for (const int each : {layout, 3 - layout}) {
      EXPECT_TRUE(matches_reference(
          step, {matrices(2, m, k, each % 2 == 1), matrices(2, k, n, each >= 2), sample({2, m, n})}))
          << m << " " << k << " " << n << " " << each;
    }
    layout = layout == 0 ? 1 : 0;
  }
}

TEST(RivalKernels, SliceOnlyWholeWords) {
  const auto suits = [](int64_t m, int64_t k, int64_t pitch, bool is_transposed) {
    const Tensor rows =
        slice(empty({is_transposed ? k : m, pitch}, Device::meta()), 1, 0, is_transposed ? m : k);
    const Problem problem({{is_transposed ? transpose(rows) : rows, empty({k, 8}, Device::meta())},
                           {empty({m, 8}, Device::meta())}},
                          {});
    return suits_sliced_k(problem, compile_only_target(90).gpu);
  };
  EXPECT_TRUE(suits(5, 256, 260, false));
  EXPECT_FALSE(suits(5, 256, 258, false));
  EXPECT_FALSE(suits(5, 258, 260, false));
  EXPECT_TRUE(suits(12, 257, 12, true));
  EXPECT_FALSE(suits(10, 256, 12, true));
}

TEST(RivalKernels, Compile) {
  SNUG_NEEDS_NVRTC();
  const Tensor heads = transpose(empty({5, 4, 3, 8}, Device::meta()), 1, 2);
  const Problem problem({{heads, transpose(heads)}, {empty({5, 3, 4, 4}, Device::meta())}}, {});
  for (const auto prepare : {prepare_small, prepare_sliced_k, prepare_tiny, prepare_address_lists})
    EXPECT_NE(prepare(problem, compile_only_target(75)), nullptr);
  const auto meta = [](const Shape& shape) { return empty(shape, Device::meta()); };
  // Its offsets pass 2^32.
  const Problem narrow({{meta({1 << 26, 201}), meta({201, 80})}, {meta({1 << 26, 80})}}, {});
  EXPECT_TRUE(is_narrow(narrow, compile_only_target(90).gpu));
  for (const int sm : {75, 90}) EXPECT_NE(prepare_narrow(narrow, compile_only_target(sm)), nullptr);
}

SNUG_SUITE(TinyMatmul, kernel_modes);

TEST_P(TinyMatmul, MatchesTheReference) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& bias) {
    Tensor out = empty({a.shape(0), a.shape(1), b.shape(2)}, a.dtype());
    const Tensor weights = broadcast_to(b, {a.shape(0), b.shape(1), b.shape(2)});
    run(std::make_shared<RivalProduct>(prepare_tiny), {a, weights, broadcast_to(bias, out.shape())}, {out});
    return out;
  };
  const auto holds = [&](const Tensor& a, const Tensor& b) {
    return matches_reference(step, {a, b, sample({b.shape(2)}, a.dtype())});
  };
  EXPECT_TRUE(holds(sample({11, 16, 16}, bf16), sample({11, 16, 16}, bf16)));
  EXPECT_TRUE(holds(sample({1, 701, 3}, bf16), sample({1, 3, 3}, bf16)));
  EXPECT_TRUE(holds(sample({47, 3, 5}), sample({47, 5, 6})));
  EXPECT_TRUE(holds(slice(sample({9, 4, 9}), 2, 1, 9), transpose(sample({9, 8, 8}))));
}

}  // namespace
}  // namespace snug::test
