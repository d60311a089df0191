// What both formats share: bounded memory, and saves that are all or nothing.

#include <snug/snug.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/file.h"
#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

namespace fs = std::filesystem;

SNUG_SUITE(Streaming, each_device);

TEST_P(Streaming, SavesAnyStrides) {
  const TemporaryFolder folder;
  const Tensor t = reshape(arange(24, i32), {2, 3, 4});
  const TensorMap views = {{"transposed", permute(t, {2, 0, 1})},
                           {"reversed", flip(slice(t, 2, 1, {}, 2))},
                           {"repeated", broadcast_to(select(t, 0, 1), {5, 3, 4})}};
  save_safetensors(folder / "views", views);
  const TensorMap loaded = load_safetensors(folder / "views");
  for (const auto& [name, view] : views) EXPECT_TRUE(equal(loaded.at(name), view)) << name;
}

TEST_P(Streaming, NeverHoldsATensorTwice) {
  const TemporaryFolder folder;
  const std::string path = folder / "large.npy";
  // Each row of the transpose is longer than a piece, and not a multiple of one.
  const Tensor t = transpose(reshape(arange(4 * 1'500'001), {-1, 4}));
  const auto growth = [&](const std::function<void()>& action) {
    const std::array before = {memory_stats(device()).live, memory_stats(Device::cpu()).live};
    reset_peak_memory(device());
    reset_peak_memory(Device::cpu());
    action();
    return std::array{memory_stats(device()).peak - before[0], memory_stats(Device::cpu()).peak - before[1]};
  };

  for (const int64_t bytes : growth([&] { save_npy(path, t); })) EXPECT_LE(bytes, 16_MiB);
  Tensor loaded;
  const auto [on_device, on_host] = growth([&] { loaded = load_npy(path); });
  EXPECT_LT(on_device, t.nbytes() + 1_KiB);
  if (device().is_cuda()) {
    EXPECT_LE(on_host, 16_MiB);
  }
  EXPECT_TRUE(equal(loaded, t));
}

SNUG_SUITE(LargeFiles, gpu_only);

TEST_P(LargeFiles, ReachPast32Bits) {
  SNUG_NEEDS_MEMORY(9_GiB);
  const TemporaryFolder folder;
  if (fs::space(folder.path()).available < 5_GiB) GTEST_SKIP() << "it needs 5 GiB of disk";
  const Tensor big = ones({4_GiB + 3}, u8);
  select(big, 0, -2).assign(9);
  save_safetensors(folder / "large", {{"big", big}, {"later", full({2}, 7, u8)}});
  const TensorMap loaded = load_safetensors(folder / "large");
  EXPECT_EQ(sum(loaded.at("big")).item<int64_t>(), big.size() + 8);
  EXPECT_TRUE(has_values(slice(loaded.at("big"), 0, -3, {}), {1, 9, 1}));
  EXPECT_TRUE(has_values(loaded.at("later"), {7, 7}));
}

class Saving : public testing::Test {
 protected:
  void SetUp() override { write_file(path, "old"); }

  int64_t files() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  TemporaryFolder folder;
  std::string path = folder / "weights";
  Tensor tensor = zeros({1000});
};

TEST_F(Saving, AFailedWriteLeavesOnlyTheOldFile) {
  // A limit on the size of files stands in for a full disk.
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const auto npy = throws<FormatError>([&] { save_npy(path, tensor); }, {path, "too large"});
  const auto safetensors = throws<FormatError>([&] { save_safetensors(path, {{"w", tensor}}); }, {path});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(npy);
  EXPECT_TRUE(safetensors);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(files(), 1);
}

TEST_F(Saving, AKilledWriterLeavesTheOldFileWhole) {
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    io::AtomicFile file(path);
    file.write("half of the new");
    std::raise(SIGKILL);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(Saving, KeepsPermissionsAndFollowsLinks) {
  const auto permissions = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(path, permissions);
  fs::create_symlink("weights", folder / "latest");
  save_npy(folder / "latest", tensor);
  EXPECT_TRUE(is_symlink(folder / "latest"));
  EXPECT_TRUE(equal(load_npy(path), tensor));
  EXPECT_EQ(fs::status(path).permissions(), permissions);
  EXPECT_EQ(files(), 2);
}

TEST_F(Saving, RefusesWhatIsNotAFile) {
  const std::string pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::string& other : {pipe, folder.path().string()}) {
    EXPECT_TRUE(throws<FormatError>([&] { save_npy(other, tensor); }, {other, "not a regular file"}));
    EXPECT_TRUE(throws<FormatError>([&] { load_npy(other); }, {other, "not a regular file"}));
  }
  const std::string nowhere = folder / "missing/array.npy";
  EXPECT_TRUE(throws<FormatError>([&] { save_npy(nowhere, tensor); }, {nowhere, "No such file"}));
  EXPECT_TRUE(throws<FormatError>([&] { load_npy(nowhere); }, {nowhere, "No such file"}));
}

}  // namespace
}  // namespace snug::test
