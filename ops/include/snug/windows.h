#pragma once

#include <snug/tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

// Ops that read a tensor at shifted or scaled positions. Each result but that of `sliding_windows` is a
// tensor of its own. In a captured step, elementwise ops and reductions read through them, so it is never
// stored. A shape or an argument that does not fit throws ShapeError.

namespace snug::nn {

/// What `pad` puts beside `a b c d`.
enum class PadMode : uint8_t {
  edge,     ///< `a a | a b c d | d d`; PyTorch's "replicate".
  reflect,  ///< `c b | a b c d | c b`. Each width is less than the axis.
  wrap,     ///< `c d | a b c d | a b`; PyTorch's "circular". No width is more than the axis.
};

/// Adds {before, after} elements to each of the last `widths.size()` axes, in their order. `snug::pad` adds a
/// constant.
Tensor pad(const Arg& t, const std::vector<std::pair<int64_t, int64_t>>& widths, PadMode mode);

/// Moves each element `shift` places along `axis`. Those that leave at one end come back at the other.
Tensor roll(const Arg& t, int64_t shift, int64_t axis);
/// Each slice along `axis`, `count` times over: `a a b b`. It is PyTorch's `repeat_interleave`.
Tensor repeat(const Arg& t, int64_t count, int64_t axis);
/// The whole of each of the last `counts.size()` axes, that many times over: `a b a b`. `t` gains leading
/// axes if it has too few.
Tensor tile(const Arg& t, const Shape& counts);
/// Gives the last `sizes.size()` axes those sizes. Position `i` of `m` is position `floor(i * n / m)` of `n`.
Tensor upsample_nearest(const Arg& t, const Shape& sizes);

/// A view of the windows of `size` elements, `dilation` apart, that start at every `step`th position of
/// `axis`. That axis counts the windows, and a new last axis runs along each. It cannot be written if they
/// overlap.
Tensor sliding_windows(const Arg& t, int64_t axis, int64_t size, int64_t step = 1, int64_t dilation = 1);

}  // namespace snug::nn
