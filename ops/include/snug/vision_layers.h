#pragma once

#include <snug/conv.h>
#include <snug/nn.h>
#include <snug/vision.h>
#include <snug/windows.h>

#include <optional>
#include <string>

// Convolutions and norms as layers. They follow the rules of <snug/nn.h>: PyTorch's names and initial values,
// and a result of the input's dtype.

namespace snug::nn {

/// Those of Conv3dOptions, for any number of axes, and the layer's own.
struct ConvLayerOptions {
  PerAxis<> stride = 1;
  PerAxis<> padding = 0;
  PerAxis<> dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
  PerAxis<> padding_after;
  bool same_padding = false;
  /// By default the padding is zeros.
  std::optional<PadMode> padding_mode;
  bool bias = true;
  DType dtype = f32;
  bool winograd = false;
};

/// Over `Rank` spatial axes, from 1 to 3. With two, a 16-bit weight has its channels last in memory.
template <int Rank>
struct Conv {
  Conv(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
       const PerAxis<>& kernel_size, const ConvLayerOptions& given = {}, CallSite = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  Tensor bias;
  ConvLayerOptions options;
  std::string scope;
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// Those of ConvTransposeOptions, and the layer's own.
struct ConvTransposeLayerOptions {
  PerAxis<> stride = 1;
  PerAxis<> padding = 0;
  PerAxis<> output_padding = 0;
  PerAxis<> dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
  bool bias = true;
  DType dtype = f32;
  bool winograd = false;
};

/// Over `Rank` spatial axes, 1 or 2.
template <int Rank>
struct ConvTranspose {
  ConvTranspose(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
                const PerAxis<>& kernel_size, const ConvTransposeLayerOptions& given = {}, CallSite = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  Tensor bias;
  ConvTransposeOptions options;
  std::string scope;
};
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;

struct BatchNormLayerOptions {
  double eps = 1e-5;
  /// With `std::nullopt`, the running statistics are the mean over all batches so far.
  std::optional<double> momentum = 0.1;
  /// Whether it has a weight and a bias.
  bool affine = true;
  /// If not, it always normalises by the statistics of its input.
  bool track_running_stats = true;
  /// Of the weight and the bias. The running statistics are f32 at least, or small updates would be lost.
  DType dtype = f32;
};

/// Over `Rank` spatial axes, from 1 to 3. BatchNorm1d also takes (batch, channels).
template <int Rank>
struct BatchNorm {
  BatchNorm(Parameters& parameters, const std::string& name, int64_t channels,
            const BatchNormLayerOptions& given = {}, CallSite = {});
  /// In `training` it uses the statistics of `x`, and updates its buffers.
  Tensor operator()(const Arg& x, bool training) const;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;
  BatchNormLayerOptions options;
  std::string scope;
};
using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  DType dtype = f32;
};

struct GroupNorm {
  GroupNorm(Parameters& parameters, const std::string& name, int64_t group_count, int64_t channels,
            const GroupNormOptions& options = {}, CallSite = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  Tensor bias;
  int64_t groups;
  double eps;
  std::string scope;
};

/// As BatchNormLayerOptions, with other defaults.
struct InstanceNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
  DType dtype = f32;
};

/// Over `Rank` spatial axes, from 1 to 3.
template <int Rank>
struct InstanceNorm {
  InstanceNorm(Parameters& parameters, const std::string& name, int64_t channels,
               const InstanceNormLayerOptions& given = {}, CallSite = {});
  /// `training` matters only if it tracks running statistics, and must then be given.
  Tensor operator()(const Arg& x, std::optional<bool> training = {}) const;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  InstanceNormLayerOptions options;
  std::string scope;
};
using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

}  // namespace snug::nn
