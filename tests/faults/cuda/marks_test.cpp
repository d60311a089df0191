// What snug tells compute-sanitizer is no work for a run without it.

#include "backend/under_sanitizer.h"
#include "cuda/sanitizer.h"
#include "faults/injection.h"
#include "support/fresh_process.h"

namespace snug::test {
namespace {

/// Whether a graph would repeat a mark at each launch.
bool keeps_a_mark() {
  cuda::CapturedMarks marks;
  const cuda::CapturedMarks::Recording recording(marks);
  const int64_t held = heap_fault.held;
  cuda::mark_written(&held, sizeof held, nullptr);
  return heap_fault.held > held;
}

TEST(SanitizerMarks, AreKeptOnlyUnderTheTool) {
  in_fresh_process([] {
    unsetenv(detail::sanitizer_variable);
    EXPECT_FALSE(keeps_a_mark());
  });
  in_fresh_process([] {
    setenv(detail::sanitizer_variable, "1", 1);
    EXPECT_TRUE(keeps_a_mark());
  });
}

}  // namespace
}  // namespace snug::test
