#include <snug/bytes.h>
#include <snug/device.h>

#include "backend/architecture.h"
#include "support/compare.h"

namespace snug::test {
namespace {

TEST(Bytes, ParsesWhatPeopleType) {
  EXPECT_EQ(parse_bytes("4096"), 4096);
  EXPECT_EQ(parse_bytes("24GiB"), int64_t{24} << 30);
  EXPECT_EQ(parse_bytes("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("512mib"), 512_MiB);
  for (const char* text : {"", "GiB", "-1", "12 bananas", "1,5GB", "nan", "inf", "1e30", "9000000TiB"}) {
    EXPECT_TRUE(throws<Error>([&] { parse_bytes(text); }, {text})) << text;
  }
}

TEST(Bytes, FormatsInBinaryUnits) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536_MiB), "1.50 GiB");
  EXPECT_EQ(format_bytes(unlimited - 1), "8.00 EiB");
  EXPECT_EQ(format_bytes(unlimited), "unlimited");
}

TEST(Bytes, ArithmeticThrowsInsteadOfWrapping) {
  EXPECT_EQ(checked_mul(4_GiB, 1_GiB), int64_t{1} << 62);
  EXPECT_THROW(checked_mul(4_GiB, 2_GiB), ShapeError);
  EXPECT_THROW(checked_add(unlimited, 1), ShapeError);
  EXPECT_THROW(round_up(unlimited, 256), ShapeError);
  EXPECT_EQ(ceil_div(unlimited, 2), int64_t{1} << 62);
}

TEST(Devices, SayWhyThereIsNoSuchGpu) {
  EXPECT_EQ(default_device(), Device::cpu());
  EXPECT_EQ(Device::best().is_cuda(), gpu_count() > 0);
  EXPECT_EQ(Device::cpu().description().find("no GPU") != std::string::npos, gpu_count() == 0);
  EXPECT_TRUE(throws<CudaError>([] { Device::cuda(99); }, {"cuda:99"}));
  EXPECT_THROW(Device::cuda(-1), CudaError);
  EXPECT_THROW(gpu_info(Device::cpu()), Error);
}

TEST(Devices, PassForOlderOnesOnly) {
  const GpuInfo older = detail::passing_for("sm_89", {"H100", 90, 132, 227_KiB});
  EXPECT_EQ(older.name, "H100 as sm_89");
  EXPECT_EQ(older.sm, 89);
  EXPECT_EQ(older.shared_memory_per_block, 99_KiB);
  EXPECT_TRUE(throws<Error>([&] { detail::passing_for("sm_90", older); }, {"SNUG_GPU_ARCH", "cannot run"}));
  EXPECT_TRUE(throws<Error>([&] { detail::passing_for("sm_80", older); }, {"shared memory"}));
  EXPECT_TRUE(throws<Error>([&] { detail::passing_for("75", older); }, {"'75'", "sm_75"}));
}

}  // namespace
}  // namespace snug::test
