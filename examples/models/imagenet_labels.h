#pragma once

#include <span>
#include <string_view>

namespace example {

/// The 1,000 classes of ImageNet, in the order of a classifier's outputs.
std::span<const std::string_view> imagenet_labels();

}  // namespace example
