#include <snug/snug.h>

#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

struct Reader : ModeTest {
  TemporaryFolder folder;
  std::string path = folder / "model.safetensors";
};
SNUG_RUN_IN(Reader, each_device);

TEST_P(Reader, CastsIntoAnyView) {
  const Tensor stored = sample({3, 4, 5});
  save_safetensors(path, {{"w", stored}});
  int64_t bytes_read = 0;
  SafetensorsReader reader(folder.path(), [&](int64_t bytes) { bytes_read += bytes; });
  ASSERT_EQ(reader.tensors().size(), 1U);
  EXPECT_EQ(reader.tensors()[0].file, path);
  EXPECT_EQ(reader.tensors()[0].shape, stored.shape());

  for (const DType dtype : {f16, f32}) {
    const Tensor fused = zeros({7, 3, 4}, dtype);
    const Tensor target = permute(slice(fused, 0, 2, {}), {1, 2, 0});
    reader.read("w", target);
    EXPECT_TRUE(equal(target, stored.to(dtype)));
    EXPECT_FALSE(any(slice(fused, 0, 0, 2)).item<bool>());
  }
  EXPECT_EQ(bytes_read, 2 * stored.nbytes());
}

TEST_P(Reader, GivesSlicesAlongEitherAxis) {
  const Tensor stored = sample({1100, 1000}, f64);
  save_safetensors(path, {{"w", stored}});
  SafetensorsReader reader(path);
  for (const int64_t axis : {0, 1}) {
    int64_t next = 0;
    reader.read_slices("w", axis, device(), [&](const Tensor& part, int64_t start) {
      EXPECT_EQ(start, next);
      EXPECT_LE(part.nbytes(), 8_MiB);
      next += part.shape(axis);
      EXPECT_TRUE(equal(part, slice(stored, axis, start, next)));
    });
    EXPECT_EQ(next, stored.shape(axis));
  }
}

TEST_P(Reader, NamesTheFileAndTheTensor) {
  save_safetensors(path, {{"w", sample({3, 4})}});
  SafetensorsReader reader(path);
  EXPECT_TRUE(throws<FormatError>([&] { reader.read("v", empty({3, 4})); }, {path, "lacks tensor 'v'"}));
  EXPECT_TRUE(throws<FormatError>(
      [&] {
        reader.read("w", empty({4, 3}));
      },
      {path, "'w'", "(3, 4)", "(4, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { reader.read("w", broadcast_to(empty({4}), {3, 4})); }, {"broadcast"}));
  EXPECT_TRUE(
      throws<CaptureError>([&] { Pool().capture([&] {
                                   reader.read("w", empty({3, 4}));
                                 }); }, {"files"}));
}

}  // namespace
}  // namespace snug::test
