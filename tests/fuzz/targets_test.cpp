// Keeps the targets working between runs of libFuzzer.

#include "fuzz/targets.h"

#include <gtest/gtest.h>

namespace snug::test {
namespace {

TEST(FuzzTargets, TakeTheirSeedsAndSurviveDamageToThem) {
  for (const auto& [name, target] : fuzz_targets()) {
    int refusals = 0;
    for (const std::string& seed : target.seeds) {
      EXPECT_TRUE(target.run(seed)) << name;
      for (size_t at = 0; at < seed.size(); ++at) {
        refusals += !target.run(seed.substr(0, at));
        for (const char byte : {'9', '\xFF'})
          refusals += !target.run(std::string(seed).replace(at, 1, 1, byte));
      }
    }
    EXPECT_GT(refusals, 0) << name;
  }
}

}  // namespace
}  // namespace snug::test
