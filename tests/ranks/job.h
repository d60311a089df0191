#pragma once

#include <snug/snug.h>

#include "support/files.h"
#include "support/fixtures.h"

// tests/scripts/run_ranks.py starts this program as several ranks, each of which runs every test. A test must
// therefore not leave early on one rank, as ASSERT would. Started by itself, it is a world of one.

namespace snug::test {

/// Joined once, for all tests.
const World& world();

/// Makes the world's device the default one during a test.
class OnEveryRank : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  static int rank() { return world().rank(); }
  static int ranks() { return world().size(); }
  static bool is_last() { return rank() == ranks() - 1; }
  /// An empty folder that all ranks see.
  std::filesystem::path shared_folder();

 private:
  std::optional<TemporaryFolder> folder_;
};

/// Whether `action` throws an `Exception` with each of `words` in it, and with the same message on every
/// rank.
template <class Exception, class Action>
testing::AssertionResult all_throw(Action&& action, const std::vector<std::string>& words) {
  std::string message;
  const auto noting = [&] {
    try {
      action();
    } catch (const std::exception& error) {
      message = error.what();
      throw;
    }
  };
  testing::AssertionResult result = throws<Exception>(noting, words);
  const Tensor hash = full({}, static_cast<int64_t>(std::hash<std::string>{}(message)));
  if (!all(all_gather(hash, world()) == hash).item<bool>())
    return testing::AssertionFailure() << "another rank has another message than: " << message;
  return result;
}

/// A small language model with an embedding that is also its output, and sizes that divide by nothing.
struct Model {
  static constexpr int64_t words = 23;

  explicit Model(DType dtype = f64, int64_t layers = 2, int64_t width = 13);
  /// In the dtype `compute`, if that is set.
  Tensor loss(const Tensor& ids, const Tensor& targets) const;

  nn::Parameters parameters;
  nn::Embedding embedding;
  std::vector<std::pair<nn::LayerNorm, nn::Linear>> blocks;
  std::optional<DType> compute;
};

/// A step with gradient clipping, a schedule and AdamW, which knows nothing of ranks.
struct Training {
  explicit Training(Model trained = Model());
  Tensor operator()(const Tensor& ids, const Tensor& targets) const;

  Model model;
  optim::AdamW optimizer;
};

/// Ids and targets of 7 rows, which is the same on every rank.
std::pair<Tensor, Tensor> batch(int64_t number);

/// Whether the tensors of a Sharding have the values of those that one process trained.
testing::AssertionResult same_tensors(const Sharding& sharding, const TensorMap& sharded,
                                      const TensorMap& whole, const Tolerance& tolerance);

}  // namespace snug::test

#define SNUG_NEEDS_RANKS() \
  if (snug::test::world().size() == 1) GTEST_SKIP() << "it needs several ranks"
