#include "ranks/job.h"

namespace snug::test {
namespace {

namespace fs = std::filesystem;

constexpr Tolerance exactly{0};

class ShardedCheckpoint : public OnEveryRank {
 protected:
  Training trained(int64_t steps) const {
    Training training = sharding_.make([] { return Training(); });
    for (int64_t i = 0; i < steps; ++i)
      sharding_.wrap(training)(sharding_.share(batch(i).first), sharding_.share(batch(i).second));
    return training;
  }

  static TensorMap all_of(const Training& training) {
    TensorMap all = training.optimizer.state();
    all.insert(training.model.parameters.named().begin(), training.model.parameters.named().end());
    return all;
  }

  TensorMap gathered(const Training& training) const {
    TensorMap all = all_of(training);
    for (auto& [name, t] : all) t = clone(sharding_.gather(t));
    return all;
  }

  const Sharding sharding_{world(), {.min_bytes = 0}};
};

TEST_F(ShardedCheckpoint, LoadsOnTheSameRanksAndOnOne) {
  const std::string folder = shared_folder() / "run";
  const Training saved = trained(2);
  const TensorMap extra = {{"turned", sharding_.make([] { return transpose(randn({5, 9})); })}};
  seed(rank());
  sharding_.save_checkpoint(folder, saved.optimizer, extra, {{"note", "two steps"}});
  const Tensor next_numbers = rand({3});
  const TensorMap expected = gathered(saved);

  for (const Sharding& loader :
       {sharding_, Sharding(world(), {.min_bytes = 256}), Sharding(World::alone())}) {
    const Training loaded = loader.make([] { return Training(); });
    const TensorMap loaded_extra = {{"turned", loader.make([] { return transpose(empty({5, 9})); })}};
    EXPECT_EQ(loader.load_checkpoint(folder, loaded.optimizer, loaded_extra),
              (Metadata{{"note", "two steps"}}));
    if (loader.world().rank() == rank()) {
      EXPECT_TRUE(equal(rand({3}), next_numbers));
    }
    EXPECT_TRUE(same_tensors(loader, all_of(loaded), expected, exactly));
    EXPECT_TRUE(equal(loader.gather(loaded_extra.at("turned")), sharding_.gather(extra.at("turned"))));
  }
}

TEST_F(ShardedCheckpoint, LoadsTheFilesOfOneProcess) {
  const fs::path folder = shared_folder();
  const Training alone;
  alone(batch(0).first, batch(0).second);
  world().together([&] {
    if (rank() != 0) return;
    optim::save_checkpoint(folder / "whole.safetensors", alone.optimizer);
    alone.model.parameters.save(folder / "weights.safetensors");
  });
  const Training resumed = trained(0);
  sharding_.load_checkpoint(folder / "whole.safetensors", resumed.optimizer);
  EXPECT_TRUE(same_tensors(sharding_, all_of(resumed), all_of(alone), {.roundings = 4096}));

  const Model tuned = sharding_.make([] { return Model(f32); });
  sharding_.load(folder / "weights.safetensors", tuned.parameters);
  EXPECT_TRUE(same_tensors(sharding_, tuned.parameters.named(), alone.model.parameters.named(), exactly));
}

TEST_F(ShardedCheckpoint, ReplacesTheOldOneOnlyWhenAllHaveWritten) {
  const fs::path folder = shared_folder();
  sharding_.save_checkpoint(folder, trained(0).optimizer);
  const Training saved = trained(1);
  sharding_.save_checkpoint(folder, saved.optimizer);
  EXPECT_FALSE(exists(folder / "parts-1"));

  // One rank is given a folder that is not there.
  const Training later = trained(2);
  if (ranks() > 1) {
    EXPECT_TRUE(all_throw<FormatError>(
        [&] { sharding_.save_checkpoint(is_last() ? folder / "elsewhere" : folder, later.optimizer); },
        {"elsewhere"}));
  }
  sharding_.load_checkpoint(folder, later.optimizer);
  EXPECT_TRUE(same_tensors(sharding_, all_of(later), gathered(saved), exactly));
  EXPECT_FALSE(exists(folder / "parts-3"));
}

TEST_F(ShardedCheckpoint, ChangesNothingIfOneRankCannotRead) {
  SNUG_NEEDS_RANKS();
  const fs::path folder = shared_folder();
  sharding_.save_checkpoint(folder, trained(1).optimizer);
  const Training loaded = trained(0);
  const TensorMap before = gathered(loaded);
  const Training wider = sharding_.make([] { return Training(Model(f64, 2, 14)); });
  EXPECT_TRUE(all_throw<FormatError>([&] { sharding_.load_checkpoint(folder, wider.optimizer); },
                                     {"(13,)", "(14,)"}));
  EXPECT_TRUE(throws<FormatError>([&] { optim::load_checkpoint(folder, Training().optimizer); },
                                  {"Sharding::load_checkpoint"}));

  world().together([&] {
    if (rank() == 0) fs::resize_file(folder / "parts-1" / "rank-1.safetensors", 3000);
  });
  EXPECT_TRUE(all_throw<FormatError>([&] { sharding_.load_checkpoint(folder, loaded.optimizer); },
                                     {"rank 1 of", "rank-1.safetensors"}));
  EXPECT_TRUE(same_tensors(sharding_, all_of(loaded), before, exactly));
}

// The script runs this in worlds of several sizes with one folder. Each goes on from where the last stopped.
TEST_F(ShardedCheckpoint, DISABLED_GoesOnFromAWorldOfAnotherSize) {
  const char* folder = std::getenv("SNUG_TEST_FOLDER");
  ASSERT_NE(folder, nullptr);
  const Training alone;
  seed(1);
  const Training sharded = trained(0);
  if (!fs::is_empty(folder)) {
    sharding_.load_checkpoint(folder, sharded.optimizer);
    EXPECT_GT(sharded.optimizer.steps().item<int>(), 0);
  }
  const int done = sharded.optimizer.steps().item<int>();
  for (int i = 0; i <= done; ++i) alone(batch(i).first, batch(i).second);
  sharding_.wrap(sharded)(sharding_.share(batch(done).first), sharding_.share(batch(done).second));
  EXPECT_TRUE(same_tensors(sharding_, all_of(sharded), all_of(alone), {.roundings = 4096}));
  sharding_.save_checkpoint(folder, sharded.optimizer);
}

}  // namespace
}  // namespace snug::test
