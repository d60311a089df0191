// The problems that are kept from cuDNN on the cards and versions that get them wrong.

#include <gtest/gtest.h>

#include "attention/fused.h"

namespace snug::test {
namespace {

using attend::Pass;

attend::Problem problem(Pass pass, int64_t queries, int64_t keys, bool causal = false) {
  const auto heads = [](int64_t rows) { return empty({1, 4, rows, 64}, bf16, Device::meta()); };
  return {{pass, causal}, {{heads(queries), heads(keys), heads(keys)}, {}}};
}

TEST(CudnnAttention, GetsNoBackwardPassWithHalfATileOfKeysOnHopper) {
  for (const size_t version : {91400, 91900, 92501, 93000}) {
    for (const int64_t keys : {64, 192, 704})
      EXPECT_FALSE(is_cudnn_right(problem(Pass::backward, keys, keys), 90, version));
    EXPECT_TRUE(is_cudnn_right(problem(Pass::backward, 192, 256), 90, version));
    EXPECT_TRUE(is_cudnn_right(problem(Pass::forward, 192, 192), 90, version));
  }
  EXPECT_TRUE(is_cudnn_right(problem(Pass::backward, 192, 192, true), 90, 91900));
  EXPECT_TRUE(is_cudnn_right(problem(Pass::backward, 200, 200), 90, 91900));
  EXPECT_TRUE(is_cudnn_right(problem(Pass::backward, 192, 192), 80, 91900));
}

TEST(CudnnAttention, GetsNoLoneQueryOnBlackwell) {
  for (const int sm : {100, 103, 120}) {
    for (const size_t version : {91900, 92000})
      EXPECT_FALSE(is_cudnn_right(problem(Pass::forward, 1, 999), sm, version));
    EXPECT_TRUE(is_cudnn_right(problem(Pass::forward, 1, 999), sm, 91800));
    EXPECT_TRUE(is_cudnn_right(problem(Pass::forward, 2, 999), sm, 91900));
  }
  EXPECT_TRUE(is_cudnn_right(problem(Pass::forward, 1, 999), 90, 91900));
}

}  // namespace
}  // namespace snug::test
