#pragma once

#include <snug/snug.h>

#include <array>
#include <string>
#include <vector>

#include "images/crop.h"

// ResNet, with the names that timm and torchvision give its tensors.

namespace example {

/// What the config.json of a timm folder says.
struct ResNetConfig {
  /// Throws snug::FormatError, naming the setting, for a folder that this model cannot honour.
  static ResNetConfig read(const std::string& folder);
  static std::vector<std::string> architectures();

  std::string json() const;

  std::string architecture = "resnet50";
  /// One for each class.
  std::vector<std::string> labels;
  /// The input is a square, which is `crop_share` of the shorter edge of an image.
  int64_t side = 224;
  double crop_share = 0.875;
  Filter filter = Filter::bilinear;
  /// Of each channel, on a scale from 0 to 1.
  std::array<double, 3> mean = {0.485, 0.456, 0.406};
  std::array<double, 3> deviation = {0.229, 0.224, 0.225};
};

class ResNet {
 public:
  /// With random weights, in f32.
  explicit ResNet(ResNetConfig config);
  static ResNet load(const std::string& folder);
  /// Writes a folder that `load` and timm read.
  void save(const std::string& folder) const;

  /// From u8 `pixels` of (batch, height, width, 3) to the logits, computed in `dtype`.
  snug::Tensor operator()(const snug::Tensor& pixels, snug::DType dtype, bool training) const;

  const ResNetConfig& config() const { return config_; }
  const snug::nn::Parameters& parameters() const { return parameters_; }

 private:
  struct ConvNorm {
    snug::Tensor operator()(const snug::Tensor& x, bool training) const { return norm(conv(x), training); }

    snug::nn::Conv2d conv;
    snug::nn::BatchNorm2d norm;
  };
  struct Block {
    std::string name;
    std::vector<ConvNorm> body;
    std::optional<ConvNorm> downsample;
  };

  ConvNorm conv_norm(const std::string& conv, const std::string& norm, int64_t inputs, int64_t outputs,
                     int64_t size, int64_t stride, int64_t groups = 1);
  std::vector<Block> make_blocks();

  ResNetConfig config_;
  snug::nn::Parameters parameters_;
  snug::Tensor mean_, deviation_;
  ConvNorm stem_;
  std::vector<Block> blocks_;
  snug::nn::Linear head_;
};

}  // namespace example
