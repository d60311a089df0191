#include "images/crop.h"

#include <gtest/gtest.h>
#include <snug/snug.h>

#include <algorithm>

namespace snug::test {
namespace {

using example::Filter;
using example::Image;

/// Red counts the rows, and green the columns.
Image ramps(int64_t height, int64_t width) {
  Image image(height, width);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      image.at(row, column)[0] = row;
      image.at(row, column)[1] = column;
    }
  }
  return image;
}

Tensor planes_of(const Image& image) {
  const Shape shape = {1, image.height, image.width, Image::channels};
  return moveaxis(from_vector(image.bytes, shape, Device::cpu()).to(f64), -1, 1);
}

TEST(Crop, IsTheCentreOfAnAntialiasedResize) {
  std::mt19937_64 random(1);
  // Heights and widths before and after, for a side of 16 at a share of 0.8.
  for (const auto& [height, width, rows, columns] : std::vector<std::array<int64_t, 4>>{
           {97, 155, 20, 31}, {75, 50, 30, 20}, {20, 20, 20, 20}, {7, 9, 20, 25}, {1, 1, 20, 20}}) {
    Image image(height, width);
    std::ranges::generate(image.bytes, std::ref(random));
    for (const auto& [filter, mode] : {std::pair{Filter::bilinear, nn::Interpolation::bilinear},
                                       std::pair{Filter::bicubic, nn::Interpolation::bicubic}}) {
      Tensor expected = planes_of(image);
      for (const Shape& size : {Shape{height, columns}, Shape{rows, columns}})
        expected = clip(
            floor(nn::interpolate(expected, {.size = size, .mode = mode, .antialias = true}) + 0.5), 0, 255);
      for (const int64_t axis : {2, 3}) {
        const int64_t first = std::llrint(static_cast<double>(expected.shape(axis) - 16) / 2);
        expected = slice(expected, axis, first, first + 16);
      }
      // A tie may be rounded the other way.
      const Tensor error = abs(planes_of(center_crop(image, 16, 0.8, filter)) - expected);
      EXPECT_LE(max(error).item<double>(), 1) << height << " x " << width;
      EXPECT_LT(mean(error).item<double>(), 0.05) << height << " x " << width;
    }
  }
}

TEST(Crop, DrawsAreasShapesAndMirrors) {
  constexpr int64_t side = 64, draws = 400;
  const Image image = ramps(250, 250);
  std::mt19937_64 random(1);
  int64_t mirrored = 0;
  std::vector<double> areas, ratios;
  for (int64_t i = 0; i < draws; ++i) {
    const Image crop = random_crop(image, side, Filter::bilinear, random);
    const double height = crop.at(side - 1, 0)[0] - crop.at(0, 0)[0],
                 width = crop.at(0, side - 1)[1] - crop.at(0, 0)[1];
    mirrored += width < 0 ? 1 : 0;
    areas.push_back(height * std::abs(width) / (250 * 250));
    ratios.push_back(std::abs(width) / height);
  }
  EXPECT_NEAR(mirrored, draws / 2.0, 40);
  EXPECT_NEAR(std::ranges::min(areas), 0.08, 0.02);
  EXPECT_GT(std::ranges::max(areas), 0.85);
  EXPECT_NEAR(std::ranges::min(ratios), 0.75, 0.03);
  EXPECT_NEAR(std::ranges::max(ratios), 1.33, 0.04);
}

TEST(Crop, TakesASquareOfAnImageThatNoDrawFits) {
  std::mt19937_64 random(1);
  const Image crop = random_crop(ramps(1, 250), 4, Filter::bicubic, random);
  EXPECT_EQ(crop.at(0, 0)[1], crop.at(3, 3)[1]);
}

}  // namespace
}  // namespace snug::test
