#include "images/image_stream.h"

#include <gtest/gtest.h>
#include <snug/error.h>

#include <atomic>

namespace snug::test {
namespace {

using example::Image;
using example::ImageStream;

TEST(ImageStream, KeepsTheOrderAndGoesOnAfterAnError) {
  const auto make = [](int64_t number) {
    std::this_thread::sleep_for(std::chrono::milliseconds(number % 3));
    if (number == 7) throw FormatError("no image");
    return Image(number, 1);
  };
  ImageStream stream(make, 2, 30, 4, 5);
  for (int64_t number = 2; number < 30; ++number) {
    ASSERT_EQ(stream.position(), number);
    if (number == 7) {
      EXPECT_THROW(stream.next(), FormatError);
    } else {
      EXPECT_EQ(stream.next().height, number);
    }
  }
  EXPECT_TRUE(stream.is_done());
  EXPECT_THROW(stream.next(), Error);
}

TEST(ImageStream, RunsNoFurtherAheadThanItIsTold) {
  std::atomic<int64_t> made = 0;
  {
    ImageStream stream([&](int64_t) { return Image(++made, 1); }, 0, INT64_MAX, 3, 5);
    for (int i = 0; i < 10; ++i) stream.next();
    while (made < 15) std::this_thread::yield();
  }
  EXPECT_EQ(made, 15);
}

}  // namespace
}  // namespace snug::test
