#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

TEST(Cards, AreFoundHoweverTheyAreSpelled) {
  EXPECT_EQ(find_card("a100 80gb").name, "A100-80GB");
  EXPECT_EQ(find_card("RTX4090").budget(), 22_GiB + 512_MiB);
  for (const Card& card : known_cards()) EXPECT_EQ(&find_card(card.name), &card);
  EXPECT_TRUE(throws<Error>([] { find_card("A100"); }, {"'A100'", "A100-40GB", "A100-80GB"}));
}

TEST(LargestFitting, FindsEveryLimitFromEveryGuess) {
  for (const int64_t multiple : {1, 3}) {
    for (int64_t limit = 0; limit < 45; ++limit) {
      for (const int64_t guess : {0, 1, 7, 1000}) {
        const auto fits = [&](int64_t size) {
          EXPECT_TRUE(size > 0 && size <= 40 && size % multiple == 0 &&
                      size <= std::max({2 * limit, guess, multiple}));
          return size <= limit;
        };
        EXPECT_EQ(largest_fitting(fits, {40, multiple, guess}),
                  std::min<int64_t>(limit, 40) / multiple * multiple);
      }
    }
  }
}

TEST(LargestFitting, AsksFewTimesAndNeverOverflows) {
  int asked = 0;
  EXPECT_EQ(largest_fitting([&](int64_t size) { return ++asked, size <= 1'000'000; }), 1'000'000);
  EXPECT_LE(asked, 41);
  EXPECT_EQ(largest_fitting([](int64_t) { return true; }, {.most = INT64_MAX}), INT64_MAX);
  EXPECT_TRUE(throws<Error>([] { largest_fitting([](int64_t) { return true; }, {.multiple = 0}); }));
}

}  // namespace
}  // namespace snug::test
