// The libraries take memory of their own when they are first used, and a card may have none left by then.

#include <snug/snug.h>

#include "support/fixtures.h"
#include "support/fresh_process.h"
#include "support/thorough.h"

namespace snug::test {
namespace {

/// Leaves room for small tensors in the allocator, and next to none in the driver.
std::vector<Tensor> fill_card() {
  std::vector<Tensor> ballast;
  const Tensor room = empty({16_MiB}, u8);
  for (int64_t bytes = 16_GiB; bytes >= 32_MiB;) {
    try {
      ballast.push_back(empty({bytes}, u8));
    } catch (const OutOfMemory&) {
      bytes /= 2;
    }
  }
  return ballast;
}

class FullCard : public ModeTest {
 protected:
  /// `first_use` is given an (8, 8, 8, 8) of ones, and its result's first element must be `expected`.
  static void survives(const std::function<Tensor(const Tensor&)>& first_use, double expected) {
    if (!is_thorough()) GTEST_SKIP() << "it needs SNUG_TEST_THOROUGHLY, and the card to itself";
    in_fresh_process([&] {
      const Tensor x = ones({8, 8, 8, 8});
      const auto first_element = [&] {
        return first_use(x).to(Device::cpu()).to_vector<std::complex<float>>()[0].real();
      };
      std::vector<Tensor> ballast = fill_card();
      try {
        EXPECT_NEAR(first_element(), expected, 1e-3);
      } catch (const OutOfMemory&) {
        // The only error that will do.
      }
      ballast.clear();  // The allocator keeps these bytes, until a library needs them.
      EXPECT_NEAR(first_element(), expected, 1e-3);
    });
  }
};
SNUG_RUN_IN(FullCard, gpu_only);

TEST_P(FullCard, LetsCufftStartOnceThereIsRoom) {
  survives([](const Tensor& x) { return fft(x); }, 8);
}

TEST_P(FullCard, LetsCudnnStartOnceThereIsRoom) {
  survives([](const Tensor& x) { return conv2d(x, x); }, 512);
}

TEST_P(FullCard, LetsCublasLtStartOnceThereIsRoom) {
  survives([](const Tensor& x) { return matmul(reshape(x, {64, 64}), reshape(x, {64, 64})); }, 64);
}

}  // namespace
}  // namespace snug::test
