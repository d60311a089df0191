#pragma once

#include <snug/per_axis.h>
#include <snug/tensor.h>

#include <optional>

// Pooling, norms and resampling, as torch.nn.functional defines them. `x` is floating, of any strides, and of
// (batch, channels, spatial axes...), and the batch may be empty. A result has the dtype of `x`, and has its
// channels last in memory if `x` has. Sums and statistics are f32 at least.
//
// Shapes and sizes that do not fit throw ShapeError, a dtype TypeError, and other options Error.

namespace snug::nn {

struct MaxPoolOptions {
  /// By default the kernel's size.
  PerAxis<> stride;
  /// On both sides, and at most half the kernel's size.
  PerAxis<> padding = 0;
  PerAxis<> dilation = 1;
  /// Keeps a last window that runs past the padding, if it starts inside `x`.
  bool ceil_mode = false;
};

/// The largest element of each window, or NaN if it has one. The first of them gets the whole gradient. In
/// all pooling, `x` may lack the batch axis.
Tensor max_pool1d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options = {});

/// The first three are as in MaxPoolOptions.
struct AvgPoolOptions {
  PerAxis<> stride;
  PerAxis<> padding = 0;
  bool ceil_mode = false;
  /// Whether the zeros of the padding count in a mean.
  bool count_include_pad = true;
  /// Divides each sum, in place of the number of its terms.
  std::optional<int64_t> divisor_override;
};

Tensor avg_pool1d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options = {});

/// Output `i` of `m` is the mean of the inputs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
Tensor adaptive_avg_pool2d(const Arg& x, const PerAxis<>& output_size);

struct BatchNormOptions {
  /// Normalises by the statistics of `x` and updates the running ones, instead of reading those.
  bool training = false;
  /// The share of the new statistics in the running ones.
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel over the batch and the spatial axes, of which there may be none. The other tensors
/// are (channels,), or `{}`; the running statistics may be left out only in training. They get the unbiased
/// variance, and change once for each call, even if `checkpoint` or the planner computes the result again.
Tensor batch_norm(const Arg& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, const BatchNormOptions& options = {});

/// Normalises each of `groups` runs of channels of each image. `weight` and `bias` are (channels,), or `{}`.
Tensor group_norm(const Arg& x, int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

struct InstanceNormOptions {
  /// As BatchNormOptions::training.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// As batch_norm, but for each image apart. The running statistics follow the mean over the images.
Tensor instance_norm(const Arg& x, const Tensor& running_mean = {}, const Tensor& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {},
                     const InstanceNormOptions& options = {});

/// `linear`, `bilinear` and `trilinear` are for one, two and three spatial axes, and `bicubic` is for two.
enum class Interpolation : uint8_t { nearest, nearest_exact, linear, bilinear, trilinear, bicubic, area };

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  PerAxis<> size;
  /// The new size is rounded down, but positions are scaled by the factor itself.
  PerAxis<double> scale_factor;
  Interpolation mode = Interpolation::nearest;
  /// Lines up the centres of the corner pixels, instead of their outer edges. For the linear and cubic modes.
  bool align_corners = false;
  /// Widens the filter when it shrinks, as Pillow does. For `bilinear` and `bicubic`.
  bool antialias = false;
};

/// Resizes one to three spatial axes. The nearest modes take any dtype.
Tensor interpolate(const Arg& x, const InterpolateOptions& options);

/// What `grid_sample` finds outside the image.
enum class GridPadding : uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  /// `nearest`, `bilinear` (for volumes too), or for images `bicubic`.
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
};

/// Reads images at the points of `grid`, (batch, height, width, 2), whose pairs are (across, down) and run
/// from -1 to 1 over an image. For volumes it is (batch, depth, height, width, 3). Both have gradients.
Tensor grid_sample(const Arg& x, const Tensor& grid, const GridSampleOptions& options = {});

struct UnfoldOptions {
  PerAxis<> stride = 1;
  PerAxis<> padding = 0;
  PerAxis<> dilation = 1;
};

/// im2col: the windows of images, as a contiguous (batch, channels * kernel elements, windows). It and `fold`
/// also work without the batch axis.
Tensor unfold(const Arg& x, const PerAxis<>& kernel_size, const UnfoldOptions& options = {});
/// col2im: adds such windows into contiguous images of `output_size`.
Tensor fold(const Arg& x, const PerAxis<>& output_size, const PerAxis<>& kernel_size,
            const UnfoldOptions& options = {});

/// From (..., channels * factor^2, height, width) to (..., channels, height * factor, width * factor), in any
/// dtype.
Tensor pixel_shuffle(const Arg& x, int64_t factor);

}  // namespace snug::nn
