#include "fft/cuda/tile_kernels.h"

#include <algorithm>
#include <utility>

namespace snug::fourier {
namespace {

constexpr int most_lane_bits = 8;

std::shared_ptr<const jit::Kernel> load_kernel(const std::string& name, std::string_view definition,
                                               DType real, const Target& target) {
  const std::string source = fmt::format(
      "namespace fft {{ using Real = {}; }}\n"
      "#include \"fft/kernels/tiles.cuh\"\n"
      "using fft::Complex, fft::Real;\n"
      "extern \"C\" __global__ void __launch_bounds__({}) {}{}\n",
      real, tile_threads, name, definition);
  return jit::load(source, target)->kernel(name);
}

std::string element_type(const TileRows& tile) { return tile.is_complex ? "Complex" : "Real"; }

}  // namespace

TileCopy::TileCopy(const TiledTensor& tensor, const TileRows& tile, bool fills_tile)
    : fills_tile_(fills_tile), row_elements_(element_count(tile.sizes)) {
  const auto add_axis = [&](int64_t size, int64_t tensor_stride, int64_t tile_stride) {
    if (shape_.rank == most_copy_axes) throw Error("fft: too many axes for the copy into a tile");
    shape_.axes[shape_.rank++] = {.size = size,
                                  .end = size,
                                  .from = fills_tile ? tensor_stride : tile_stride,
                                  .to = fills_tile ? tile_stride : tensor_stride};
  };
  // Rows that follow each other evenly make one axis, which saves the kernel a division.
  int64_t tile_stride = checked_mul(element_count(tensor.rows.shape), row_elements_);
  for (int64_t axis = 0, merged = 1; axis < tensor.rows.rank(); ++axis) {
    const Shape& sizes = tensor.rows.shape;
    const Strides& strides = tensor.rows.strides;
    int64_t next = axis + 1;
    while (next < tensor.rows.rank() && sizes[next] == 1) ++next;
    if (sizes[axis] == 1) continue;
    merged *= sizes[axis];
    tile_stride /= sizes[axis];
    if (next < tensor.rows.rank() && strides[axis] == strides[next] * sizes[next]) continue;
    add_axis(std::exchange(merged, 1), strides[axis], tile_stride);
  }
  for (int64_t axis = 0; axis < tensor.row.rank(); ++axis) {
    const int64_t size = fills_tile ? tile.sizes[axis] : tensor.row.shape[axis];
    tile_stride /= tile.sizes[axis];
    add_axis(size, tensor.row.strides[axis], tile_stride);
    if (axis + 1 < tensor.row.rank()) lines_per_row_ *= size;
  }
  const int64_t line = shape_.axes[shape_.rank - 1].size;
  while (shape_.lane_bits < most_lane_bits && tile_elements_per_thread << shape_.lane_bits < line)
    ++shape_.lane_bits;
  shape_.scale = 1;
}

void TileCopy::finish(const std::string& from_type, const std::string& to_type, bool hermitian, DType real,
                      const Target& target) {
  kernel_ =
      load_kernel("fft_copy_tile",
                  fmt::format("(const {0}* from, {1}* to, const __grid_constant__ fft::CopyShape shape) {{\n"
                              "  fft::copy_tile<{0}, {1}, {2}>(from, to, shape);\n}}",
                              from_type, to_type, hermitian),
                  real, target);
}

TileCopy TileCopy::into_tile(const TiledTensor& tensor, const TileRows& tile, const Shape& origin,
                             double scale, const Shape& hermitian_sizes, const Target& target) {
  TileCopy copy(tensor, tile, true);
  for (size_t i = 0; i < origin.size(); ++i) {
    CopyAxis& axis = copy.shape_.axes[copy.shape_.rank - origin.size() + i];
    axis.begin = origin[i];
    axis.end = std::min<int64_t>(axis.size, origin[i] + tensor.row.shape[i]);
    axis.period = hermitian_sizes.empty() ? 0 : hermitian_sizes[i];
    copy.shape_.from -= origin[i] * axis.from;
  }
  copy.shape_.scale = scale;
  copy.finish(to_string(tensor.dtype), element_type(tile), !hermitian_sizes.empty(), tile.real, target);
  return copy;
}

TileCopy TileCopy::out_of_tile(const TiledTensor& tensor, const TileRows& tile, const Shape& origin,
                               const Target& target) {
  TileCopy copy(tensor, tile, false);
  for (size_t i = 0; i < origin.size(); ++i) {
    copy.shape_.from += origin[i] * copy.shape_.axes[copy.shape_.rank - origin.size() + i].from;
  }
  copy.finish(element_type(tile), to_string(tensor.dtype), false, tile.real, target);
  return copy;
}

void TileCopy::enqueue(const void* from, void* to, int64_t first, int64_t rows, NativeStream stream) const {
  CopyShape shape = shape_;
  (fills_tile_ ? shape.to : shape.from) -= first * row_elements_;
  shape.first_line = first * lines_per_row_;
  shape.lines = rows * lines_per_row_;
  const int64_t stretches =
      ceil_div(shape.axes[shape.rank - 1].size, tile_elements_per_thread << shape.lane_bits);
  kernel_->launch({ceil_div(shape.lines * stretches << shape.lane_bits, tile_threads), tile_threads}, stream,
                  from, to, shape);
}

TileProduct::TileProduct(DType real, int64_t bins, int64_t batch, bool correlates, const Target& target)
    : kernel_(load_kernel(
          "fft_multiply_tile",
          "(Complex* tile, const Complex* spectra, i64 elements, i64 bins, i64 first, i64 batch,\n"
          "    bool correlate) {\n"
          "  fft::multiply_tile(tile, spectra, elements, bins, first, batch, correlate);\n}",
          real, target)),
      bins_(bins),
      batch_(batch),
      correlates_(correlates) {}

void TileProduct::enqueue(void* tile, const void* spectra, int64_t first, int64_t rows,
                          NativeStream stream) const {
  const int64_t elements = rows * bins_;
  kernel_->launch({ceil_div(elements, tile_threads), tile_threads}, stream, tile, spectra, elements, bins_,
                  first % batch_, batch_, correlates_);
}

}  // namespace snug::fourier
