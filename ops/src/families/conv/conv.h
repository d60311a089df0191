#pragma once

#include <snug/conv.h>
#include <snug/windows.h>

// The public convolutions, over any number of spatial axes that they have.

namespace snug::conv {

Tensor convolve(int64_t rank, const Tensor& input, const Tensor& weight, const Tensor& bias,
                const nn::Conv3dOptions& options, std::optional<nn::PadMode> padding_mode = {});
Tensor convolve_transposed(int64_t rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const nn::ConvTransposeOptions& options);

}  // namespace snug::conv
