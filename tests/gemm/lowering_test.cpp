// What cuBLASLt is asked to do, checked without a GPU by giving the same calls to a plain BLAS.

#include <snug/snug.h>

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
  for (const BlasCalls& calls : to_blas_calls(Problem({inputs, {out}}, {}))) {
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

/// A product on the kernel that otherwise runs only if it wins a race.
struct SmallProduct final : Op {
  static constexpr Settings settings{.activation = Activation::relu};

  std::string name() const override { return "small_product"; }
  void reference(const Operands& host) const override { GemmOp(settings, name()).reference(host); }
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return prepare_small(Problem(operands, settings), target);
  }
};

SNUG_SUITE(SmallMatmul, kernel_modes);

TEST_P(SmallMatmul, MatchesTheReference) {
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& bias) {
    Tensor out = empty({a.shape(0), a.shape(1), b.shape(2)});
    run(std::make_shared<SmallProduct>(), {a, b, broadcast_to(bias, out.shape())}, {out});
    return out;
  };
  for (const int64_t k : {10, 100, 530}) {
    EXPECT_TRUE(matches_reference(step, {sample({2, 35, k}), transpose(sample({2, 20, k})), sample({20})}))
        << k;
  }
  EXPECT_TRUE(matches_reference(step, {transpose(sample({1, 256, 32})), sample({1, 256, 48}), sample({48})}));
}

}  // namespace
}  // namespace snug::test
