#include <fmt/format.h>
#include <gtest/gtest.h>

// LeakSanitizer would read the thread-local storage of the emulator's modules after they are unloaded.
// Keeping every allocation's whole stack slows the planner's tests many times; ASAN_OPTIONS can ask for more.
// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming)
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0:malloc_context_size=2"; }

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
