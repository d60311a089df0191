#pragma once

#include <snug/snug.h>

// Layers for the vision and diffusion models, written with the public API. An image is (batch, height, width,
// channels), and is viewed as conv2d wants it only for that call.

namespace bench {

using Layer = std::function<snug::Tensor(const snug::Tensor&)>;

Layer sequence(std::vector<Layer> layers);
/// The same, in a scope of that name.
Layer sequence(std::string scope, std::vector<Layer> layers);

inline snug::Tensor relu_layer(const snug::Tensor& x) { return relu(x); }
inline snug::Tensor silu_layer(const snug::Tensor& x) { return silu(x); }

snug::Tensor random_images(int64_t batch, int64_t side, snug::DType dtype, int64_t channels = 3);

/// On tensors of (batch, tokens, width), whose heads lie side by side.
snug::Tensor attend(const snug::Tensor& q, const snug::Tensor& k, const snug::Tensor& v, int64_t heads);

struct ConvOptions {
  int64_t stride = 1;
  bool bias = true;
  int64_t groups = 1;
};

/// Makes layers with PyTorch's initial values, and keeps their parameters.
class Network {
 public:
  explicit Network(snug::DType dtype) : dtype_(dtype) {}

  const snug::nn::Parameters& parameters() const { return parameters_; }
  snug::Tensor parameter(const snug::Tensor& initial);

  Layer linear(int64_t inputs, int64_t outputs, bool bias = true);
  /// An odd kernel is padded to keep the image's size.
  Layer conv(int64_t inputs, int64_t outputs, int64_t size, const ConvOptions& options = {});
  Layer layer_norm(int64_t width, double eps = 1e-6);
  /// As in training: it uses the batch's moments, and updates the running ones.
  Layer batch_norm(int64_t channels);
  /// In 32 groups.
  Layer group_norm(int64_t channels, double eps);
  Layer self_attention(int64_t width, int64_t heads, bool bias = true);
  Layer mlp(int64_t width);

 private:
  snug::Tensor uniform(const snug::Shape& shape, int64_t fan_in);

  snug::DType dtype_;
  snug::nn::Parameters parameters_;
};

}  // namespace bench
