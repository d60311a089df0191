#pragma once

#include "fft/convolution.h"
#include "fft/transform.h"

// Transforms and convolutions of CPU tensors, on Eigen's FFT in double.

namespace snug::reference {

void transform(const fourier::Transform& transform, const Tensor& input, const Tensor& output);
void convolve(const fourier::Convolution& convolution, const fourier::ConvOperands& operands);

/// The bins that KernelSpectrum keeps, in the layout that fft/kernels/real_transform.cuh describes.
void kernel_spectrum(const Tensor& kernel, int64_t split_rows, const Tensor& bins);

}  // namespace snug::reference
