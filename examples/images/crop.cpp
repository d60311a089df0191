#include "images/crop.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace example {
namespace {

/// Along one axis, `size` pixels from `start` become `resized`, of which a crop's side from `first` is kept.
struct Span {
  int64_t start;
  int64_t size;
  int64_t resized;
  int64_t first = 0;
};

/// The pixels that make one of the result.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

double weight_at(double distance, Filter filter) {
  const double x = std::abs(distance);
  if (filter == Filter::bilinear) return std::max(1 - x, 0.0);
  // Keys' cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

std::vector<Taps> taps_of(const Span& span, int64_t side, Filter filter) {
  const double scale = static_cast<double>(span.size) / static_cast<double>(span.resized);
  const double stretch = std::max(scale, 1.0), reach = stretch * (filter == Filter::bicubic ? 2 : 1);
  std::vector<Taps> all;
  for (int64_t i = span.first; i < span.first + side; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    const int64_t low = std::max<int64_t>(std::llround(centre - reach), 0);
    const int64_t high = std::min<int64_t>(std::llround(centre + reach), span.size);
    Taps& taps = all.emplace_back(Taps{span.start + low, std::vector<float>(high - low)});
    double total = 0;
    for (int64_t k = low; k < high; ++k)
      total += taps.weights[k - low] =
          static_cast<float>(weight_at((static_cast<double>(k) + 0.5 - centre) / stretch, filter));
    for (float& weight : taps.weights) weight /= static_cast<float>(total);
  }
  return all;
}

/// Rows of the result from the columns `left` to `right`.
Image resample_down(const Image& image, const std::vector<Taps>& down, int64_t left, int64_t right) {
  Image result(std::ssize(down), right - left);
  Eigen::ArrayXf sums(result.width * Image::channels);
  const int64_t length = sums.size();
  for (int64_t y = 0; y < result.height; ++y) {
    sums.setConstant(0.5F);
    for (int64_t from = down[y].first; const float weight : down[y].weights) {
      const uint8_t* bytes = image.at(from++, left);
      for (int64_t i = 0; i < length; ++i) sums[i] += weight * static_cast<float>(bytes[i]);
    }
    sums = sums.max(0).min(UINT8_MAX);
    std::copy_n(sums.data(), length, result.at(y, 0));
  }
  return result;
}

/// Columns of the result from the rows `top` to `bottom`.
Image resample_across(const Image& image, const std::vector<Taps>& across, int64_t top, int64_t bottom) {
  Image result(bottom - top, std::ssize(across));
  // One more, so that the last pixel too can be loaded as four floats.
  Eigen::ArrayXf row = Eigen::ArrayXf::Zero(image.width * Image::channels + 1);
  for (int64_t y = 0; y < result.height; ++y) {
    std::copy_n(image.at(top + y, 0), row.size() - 1, row.data());
    uint8_t* pixel = result.at(y, 0);
    for (const Taps& taps : across) {
      Eigen::Array4f sum = Eigen::Array4f::Constant(0.5F);
      for (int64_t from = taps.first; const float weight : taps.weights)
        sum += weight * row.segment<4>(from++ * Image::channels);
      const Eigen::Array4i rounded = sum.max(0).min(UINT8_MAX).cast<int>();
      pixel = std::copy_n(rounded.data(), Image::channels, pixel);
    }
  }
  return result;
}

/// Returns the range that the taps read, and makes them count from its start.
std::pair<int64_t, int64_t> rebase(std::vector<Taps>& all) {
  const std::pair range(all.front().first, all.back().first + std::ssize(all.back().weights));
  for (Taps& taps : all) taps.first -= range.first;
  return range;
}

}  // namespace

Image center_crop(const Image& image, int64_t side, double share, Filter filter) {
  const auto shorter = static_cast<int64_t>(static_cast<double>(side) / share);
  const auto taps = [&](int64_t size) {
    const int64_t resized = size * shorter / std::min(image.height, image.width);
    // A tie goes to the even pixel, as in torchvision.
    return taps_of({0, size, resized, std::llrint(static_cast<double>(resized - side) / 2)}, side, filter);
  };
  // Across first, as in Pillow, since each pass rounds to bytes.
  std::vector<Taps> down = taps(image.height);
  const auto [top, bottom] = rebase(down);
  return resample_down(resample_across(image, taps(image.width), top, bottom), down, 0, side);
}

Image random_crop(const Image& image, int64_t side, Filter filter, std::mt19937_64& random) {
  constexpr double least_area = 0.08, widest = 4.0 / 3;
  constexpr int tries = 10;
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const auto taps = [&](int64_t whole, int64_t size) {
    return taps_of({std::uniform_int_distribution<int64_t>(0, whole - size)(random), size, side}, side,
                   filter);
  };
  // If no draw fits, as in a panorama, it is the largest square.
  int64_t height = std::min(image.height, image.width), width = height;
  for (int i = 0; i < tries; ++i) {
    const double area = static_cast<double>(image.height * image.width) * uniform(least_area, 1);
    const double ratio = std::pow(widest, uniform(-1, 1));
    const int64_t rows = std::llround(std::sqrt(area / ratio)),
                  columns = std::llround(std::sqrt(area * ratio));
    if (rows < 1 || rows > image.height || columns < 1 || columns > image.width) continue;
    height = rows;
    width = columns;
    break;
  }
  // Down first, which vectorises better and leaves fewer rows to go across.
  std::vector<Taps> down = taps(image.height, height), across = taps(image.width, width);
  const auto [left, right] = rebase(across);
  if (uniform(0, 1) < 0.5) std::ranges::reverse(across);
  return resample_across(resample_down(image, down, left, right), across, 0, side);
}

}  // namespace example
