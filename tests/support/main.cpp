#include <fmt/format.h>
#include <gtest/gtest.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  if (!testing::GTEST_FLAG(list_tests)) {
    // `./dev test` adds up these lines.
    const testing::UnitTest& all = *testing::UnitTest::GetInstance();
    fmt::print("tally: {} passed, {} failed, {} skipped\n", all.successful_test_count(),
               all.failed_test_count(), all.skipped_test_count());
  }
  return status;
}
