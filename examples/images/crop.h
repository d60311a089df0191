#pragma once

#include <random>

#include "images/image.h"

// Cuts a network's square input out of an image. It runs on the host, since each image has its own size.

namespace example {

/// Both are antialiased, as in Pillow.
enum class Filter : uint8_t { bilinear, bicubic };

/// For evaluation: resizes the shorter edge to `side / share`, and keeps the centre.
Image center_crop(const Image& image, int64_t side, double share, Filter filter);

/// For training: from 8% to all of the area, with edges in a ratio of up to 4 to 3, and mirrored half the
/// time.
Image random_crop(const Image& image, int64_t side, Filter filter, std::mt19937_64& random);

}  // namespace example
