#pragma once

#include <snug/tensor.h>

#include <optional>
#include <vector>

// Views share their elements with the tensor that they were made from, and cost no work on the device. A
// negative axis counts from the back. A shape or an axis that does not fit throws ShapeError.

namespace snug {

/// One size may be -1, and is then inferred. The result is a copy if strides cannot express it.
Tensor reshape(const Arg& t, Shape shape);
/// Merges the axes from `first` to `last`, both included.
Tensor flatten(const Arg& t, int64_t first = 0, int64_t last = -1);
/// Splits one axis into `sizes`, of which one may be -1.
Tensor unflatten(const Arg& t, int64_t axis, const Shape& sizes);
Tensor expand_dims(const Arg& t, int64_t axis);
/// Drops axes of size 1: those named, or all.
Tensor squeeze(const Arg& t, const Axes& axes = {});

Tensor permute(const Arg& t, const Axes& axes);
/// Swaps two axes: by default the last two.
Tensor transpose(const Arg& t, int64_t a = -2, int64_t b = -1);
Tensor moveaxis(const Arg& t, int64_t from, int64_t to);
Tensor flip(const Arg& t, const Axes& axes = {});
/// The result cannot be written if it repeats elements.
Tensor broadcast_to(const Arg& t, const Shape& shape);

/// Python's `start:stop:step` along one axis: negative bounds count from the end, bounds are clamped, and
/// `{}` leaves one open.
Tensor slice(const Arg& t, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
             int64_t step = 1);
/// One position of an axis, which is dropped. Throws IndexError.
Tensor select(const Arg& t, int64_t axis, int64_t index);
/// Consecutive slices whose `sizes` add up to the axis.
std::vector<Tensor> split(const Arg& t, const Shape& sizes, int64_t axis = 0);
/// `count` slices of equal size.
std::vector<Tensor> chunk(const Arg& t, int64_t count, int64_t axis = 0);

/// `t` if it is contiguous, otherwise a copy.
Tensor contiguous(const Arg& t);
/// A contiguous copy.
Tensor clone(const Arg& t);
/// New storage for the shape of `t`, with its axes in the same order in memory.
Tensor empty_like(const Arg& t, std::optional<DType> dtype = {});

/// Whether some byte belongs to both. For intricate strides it may say yes when none does.
bool may_overlap(const Tensor& a, const Tensor& b);
/// Whether both are the same elements in the same arrangement.
bool same_view(const Tensor& a, const Tensor& b);

}  // namespace snug
