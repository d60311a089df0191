#include <snug/eigen.h>
#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

TEST(EigenMaps, ViewATensorWithAnyStrides) {
  const Tensor t = reshape(arange(6, f32), {2, 3});
  EXPECT_EQ(as_eigen<float>(t)(1, 0), 3);
  EXPECT_EQ(as_eigen<float>(flip(transpose(t), 0))(0, 1), 5);
  EXPECT_EQ(as_eigen<float>(broadcast_to(select(t, 0, 1), {4, 3})).sum(), 48);
  as_eigen<float>(select(t, 1, 2)) *= 10;
  EXPECT_TRUE(has_values(t, {0, 1, 20, 3, 4, 50}));

  EXPECT_TRUE(throws<TypeError>([&] { as_eigen<double>(t); }, {"f32 (2, 3)", "f64"}));
  EXPECT_TRUE(throws<ShapeError>([] { as_eigen<float>(zeros({1, 1, 1})); }));
  EXPECT_TRUE(throws<Error>([&] { as_eigen<float>(t.to(Device::meta())); }, {"meta"}));
}

TEST(EigenMaps, BecomeTensors) {
  Eigen::MatrixXd matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  EXPECT_TRUE(has_values(from_eigen(matrix), {1, 2, 3, 4, 5, 6}));
  auto row = matrix.row(1);
  from_eigen(row) += 10;
  EXPECT_EQ(matrix(1, 2), 16);
  EXPECT_EQ(matrix(0, 1), 2);
}

}  // namespace
}  // namespace snug::test
