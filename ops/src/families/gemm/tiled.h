#pragma once

#include "gemm/problem.h"

namespace snug::gemm {

/// Our own kernel, for any dtypes and strides. It converts operands as it reads them, and uses no tensor
/// cores. Sizes and strides are its parameters, so a new size compiles nothing.
std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target);

/// Whether it is an f32 product so short that latency, not arithmetic, sets its time.
bool is_small(const Problem& problem);
/// Our own kernel for such a product.
std::unique_ptr<Launch> prepare_small(const Problem& problem, const Target& target);

/// Whether it is small, with long sums, and operands whose contiguous runs are whole 16-byte words.
bool suits_sliced_k(const Problem& problem, const GpuInfo& gpu);
/// Our own kernel for such a product.
std::unique_ptr<Launch> prepare_sliced_k(const Problem& problem, const Target& target);

/// Whether it is a long f32 product with one short side, which fills the library's tiles badly.
bool is_narrow(const Problem& problem, const GpuInfo& gpu);
/// Our own kernel for such a product.
std::unique_ptr<Launch> prepare_narrow(const Problem& problem, const Target& target);

/// Whether it is a large number of sums with a few terms each, into a dense result.
bool is_tiny(const Problem& problem);
/// Our own kernel for such a product. Like the last, it is compiled for its sizes.
std::unique_ptr<Launch> prepare_tiny(const Problem& problem, const Target& target);

}  // namespace snug::gemm
