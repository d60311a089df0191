#pragma once

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

namespace snug::test {

/// Starts this program anew, and runs the current test in it as far as `checks`, which this process skips. It
/// is for what happens only once in a process. The other's standard error must match `said`.
inline void in_fresh_process(const std::function<void()>& checks, const char* said = "") {
  const auto check_and_exit = [&] {
    checks();
    // GoogleTest prints nothing there.
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) {
      const testing::TestPartResult& part = result.GetTestPartResult(i);
      std::fprintf(stderr, "line %d: %s\n", part.line_number(), part.message());
    }
    std::_Exit(result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS);
  };
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(check_and_exit(), testing::ExitedWithCode(EXIT_SUCCESS), said);
}

}  // namespace snug::test
