#include "loss/row_loss.h"

#include <snug/views.h>

#include <cmath>
#include <limits>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

/// It overwrites the logits.
auto row_losses(int64_t classes, bool leave_gradient = true) {
  return [=](const Tensor& logits, const Tensor& labels) {
    Tensor losses = empty({logits.shape(0), 1}, compute_dtype(logits.dtype()), logits.device());
    loss::find_row_losses(losses, logits, {labels, -100}, classes, leave_gradient);
    return losses;
  };
}

SNUG_SUITE(RowLoss, kernel_modes);

TEST_P(RowLoss, MatchesTheReferenceWhetherOrNotARowFitsInSharedMemory) {
  for (const auto& [dtype, columns] : {std::pair{f64, 8}, {f32, 1000}, {f16, 50304}, {bf16, 128256}}) {
    const int64_t classes = columns - 5;
    const Tensor labels = tensor_of({0, -100, static_cast<double>(classes - 1)}, {3, 1}, i32);
    EXPECT_TRUE(matches_reference(row_losses(classes),
                                  {sample({3, columns}, dtype, {-6, 6}), flip(labels, 0)},
                                  {.roundings = 32, .scale = 0}))
        << columns;
  }
}

TEST_P(RowLoss, SharesAWarpAmongShortRows) {
  for (const auto& [classes, columns] : {std::pair{3, 8}, {61, 64}}) {
    const Tensor labels = sample({131, 1}, i64, {0, 3});
    slice(labels, 0, {}, {}, 5).assign(-100);
    EXPECT_TRUE(matches_reference(row_losses(classes), {sample({131, columns}, bf16, {-6, 6}), labels},
                                  {.roundings = 32, .scale = 0}))
        << columns;
  }
}

TEST_P(RowLoss, TakesALongRunOfMinusInfinity) {
  std::vector<double> logits(4096, -std::numeric_limits<double>::infinity());
  logits[4000] = logits[4095] = 500;
  for (const bool leave_gradient : {false, true}) {
    EXPECT_TRUE(matches_reference(row_losses(4096, leave_gradient),
                                  {tensor_of(logits, {1, 4096}), tensor_of({4000}, {1, 1}, i64)}));
  }
}

TEST_P(RowLoss, KeepsTheSmallTermsOfAConfidentRowWhereverItsLabelIs) {
  const double rare = std::exp(-20.0);
  for (const int label : {1, 5, 9}) {
    std::vector<double> logits(16, 80);
    logits[label] = 100;
    const Tensor row = tensor_of(logits, {1, 16});
    EXPECT_TRUE(has_values(call(row_losses(11), row, tensor_of({1.0 * label}, {1, 1}, i64)), {10 * rare}));
    std::vector<double> gradient(11, rare);
    gradient[label] = -10 * rare;
    gradient.resize(16, 0);
    EXPECT_TRUE(has_values(row, gradient)) << label;
  }
}

TEST(RowLossKernel, Compiles) {
  SNUG_NEEDS_NVRTC();
  const auto work = [] {
    row_losses(50257)(empty({4, 50304}, bf16, Device::meta()), empty({4, 1}, i64, Device::meta()));
  };
  EXPECT_EQ(compile_kernels(work), 4);
}

}  // namespace
}  // namespace snug::test
