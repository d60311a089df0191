// Making tensors, and moving their elements about.

#include <snug/array_api.h>

#include <algorithm>

#include "operand_dtypes.h"
#include "pointwise/write.h"
#include "reduce/row_math.h"

namespace snug::array_api {

Tensor asarray(const Arg& x, std::optional<DType> dtype, std::optional<Device> device) {
  return x.to(dtype.value_or(x.dtype())).to(device.value_or(x.device()));
}

Tensor eye(int64_t rows, std::optional<int64_t> columns, int64_t diagonal, DType dtype, Device device,
           CallSite /*site*/) {
  const Tensor result = empty({rows, columns.value_or(rows)}, dtype, device);
  loop::Builder loop("eye", result.shape(), device);
  return pointwise::write(
      result, loop::apply("equal", {loop.position({1}) - loop.position({0}), loop.constant(diagonal, i64)}));
}

Tensor linspace(double start, double stop, int64_t count, bool endpoint, DType dtype, Device device,
                CallSite /*site*/) {
  detail::require_floats(dtype, "linspace", "its results");
  const Tensor result = empty({count}, dtype, device);
  const auto steps = static_cast<double>(std::max<int64_t>(count - (endpoint ? 1 : 0), 1));
  loop::Builder loop("linspace", result.shape(), device);
  const loop::Value position = loop.position({0}).to(f64);
  // The sum may miss the end by a rounding.
  return pointwise::write(
      result, choose(loop::apply("equal", {position, position.constant(steps)}), position.constant(stop),
                     position * ((stop - start) / steps) + start));
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, Indexing indexing, CallSite /*site*/) {
  std::vector<Tensor> grids;
  for (const Tensor& vector : vectors) {
    if (vector.ndim() != 1) throw ShapeError(fmt::format("meshgrid: {} is no vector", vector.spec()));
    const bool is_swapped = indexing == Indexing::xy && vectors.size() > 1 && grids.size() < 2;
    Shape shape(vectors.size(), 1);
    shape[is_swapped ? 1 - grids.size() : grids.size()] = vector.size();
    grids.push_back(reshape(vector, shape));
  }
  return broadcast_arrays(grids);
}

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors, CallSite /*site*/) {
  Shape shape;
  for (const Tensor& t : tensors) shape = broadcast_shapes(shape, t.shape(), "broadcast_arrays");
  std::vector<Tensor> views = tensors;
  for (Tensor& t : views) t = broadcast_to(t, shape);
  return views;
}

Tensor permute_dims(const Arg& x, const Axes& axes) { return permute(x, axes); }

std::vector<Tensor> unstack(const Arg& x, int64_t axis) {
  std::vector<Tensor> views(x.shape(normalize_axis(axis, x.ndim(), "unstack")));
  for (int64_t i = 0; Tensor & view : views) view = select(x, axis, i++);
  return views;
}

Tensor roll(const Arg& x, const Shape& shifts, const Axes& axes) {
  const Shape along = axes.is_all() ? Shape{0} : axes.resolve(x.ndim(), "roll");
  if (shifts.size() != 1 && shifts.size() != along.size())
    throw ShapeError(fmt::format("roll: there are {} shifts for {} axes", shifts.size(), along.size()));
  if (axes.is_all()) return reshape(nn::roll(flatten(x), shifts[0], 0), x.shape());
  Tensor rolled = along.empty() ? clone(x) : Tensor(x);
  for (size_t i = 0; i < along.size(); ++i) rolled = nn::roll(rolled, shifts[i % shifts.size()], along[i]);
  return rolled;
}

Tensor roll(const Arg& x, int64_t shift, const Axes& axes) { return roll(x, Shape{shift}, axes); }

}  // namespace snug::array_api
