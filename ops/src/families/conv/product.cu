// A pass as one matrix product for each group, whose operands are gathered straight into shared memory. No
// matrix of patches is ever stored.
//
//   pass   rows                  columns    K
//   y      image, position in y  outputs    tap, channel
//   x      image, position in x  channels   tap, output
//   w      tap, channel          outputs    image, position in y
//
// The host also defines the sizes of a tile: tile_rows, tile_columns and tile_k.

#include "conv/weight_sums.cuh"
#include "jit/kernels/warp_product.cuh"

constexpr int threads = tile_rows / warp_rows * 32;
constexpr Index groups = X::channels / W::channels;
constexpr Index group_outputs = W::count / groups;
constexpr Index taps = W::height * W::width;

// The image and the position at a flat index.
template <class Of>
struct Pixel {
  Index column, row, image;
  DEVICE explicit Pixel(Index i)
      : column(take_digit(i, Of::width)), row(take_digit(i, Of::height)), image(i) {}
  static constexpr Index count = Of::count * Of::height * Of::width;
};

// The channel within a group, and the tap, at a flat index.
template <Index Channels>
struct Tap {
  Index channel, column, row;
  DEVICE explicit Tap(Index i) : channel(take_digit(i, Channels)), column(take_digit(i, W::width)), row(i) {}
  static constexpr Index count = Channels * taps;
};

using PixelOfX = Pixel<X>;
using PixelOfY = Pixel<Y>;
using ChannelTap = Tap<W::channels>;
using OutputTap = Tap<group_outputs>;

constexpr Index rows = pass == Pass::y   ? PixelOfY::count
                       : pass == Pass::x ? PixelOfX::count
                                         : ChannelTap::count;
constexpr Index columns = pass == Pass::x ? W::channels : group_outputs;
constexpr Index k_size = pass == Pass::y   ? ChannelTap::count
                         : pass == Pass::x ? OutputTap::count
                                           : PixelOfY::count;

// The operands of one group.
struct Group {
  T *x, *w, *y;
  Index first_channel, first_output;

  DEVICE T patch_of_x(PixelOfY at, ChannelTap tap) const {
    const Index row = Down::in_x(at.row, tap.row), column = Across::in_x(at.column, tap.column);
    return row < 0 || column < 0 ? T{} : x[X::offset(at.image, first_channel + tap.channel, row, column)];
  }
  DEVICE T patch_of_y(PixelOfX at, OutputTap tap) const {
    const Index row = Down::in_y(at.row, tap.row), column = Across::in_y(at.column, tap.column);
    return row < 0 || column < 0 ? T{} : y[Y::offset(at.image, first_output + tap.channel, row, column)];
  }
  DEVICE T& x_at(PixelOfX at, Index channel) const {
    return x[X::offset(at.image, first_channel + channel, at.row, at.column)];
  }
  DEVICE T& y_at(PixelOfY at, Index output) const {
    return y[Y::offset(at.image, first_output + output, at.row, at.column)];
  }

  DEVICE T left(Index row, Index k) const {
    if (pass == Pass::y) return patch_of_x(PixelOfY(row), ChannelTap(k));
    if (pass == Pass::x) return patch_of_y(PixelOfX(row), OutputTap(k));
    return patch_of_x(PixelOfY(k), ChannelTap(row));
  }
  DEVICE T right(Index column, Index k) const {
    if (pass == Pass::w) return y_at(PixelOfY(k), column);
    if (pass == Pass::y) {
      const ChannelTap tap(k);
      return w[W::offset(first_output + column, tap.channel, tap.row, tap.column)];
    }
    const OutputTap tap(k);
    return w[W::offset(first_output + tap.channel, column, tap.row, tap.column)];
  }
};

// Fills the tile with read(row, k), and with zeros beyond the ends.
template <bool ThreadsAlongK, int Rows, class Read>
DEVICE void gather(Tile<T, Rows, tile_k>& tile, Index first_row, Index row_end, Index first_k, Read read) {
  UNROLL for (int start = 0; start < Rows * tile_k; start += threads) {
    const int i = start + threadIdx.x;
    const int row = ThreadsAlongK ? i / tile_k : i % Rows;
    const int k = ThreadsAlongK ? i % tile_k : i / Rows;
    const bool inside = first_row + row < row_end && first_k + k < k_size;
    tile.at[row][k] = inside ? read(first_row + row, first_k + k) : T{};
  }
}

extern "C" __global__ void __launch_bounds__(threads) convolve(T* x, T* w, T* y, Wide<T>* partial) {
  await_inputs();
  __shared__ Tile<T, tile_rows, tile_k> left;
  __shared__ Tile<T, tile_columns, tile_k> right;
  Index block = blockIdx.x;
  const Index first_column = take_digit(block, (columns + tile_columns - 1) / tile_columns) * tile_columns;
  const Index first_row = take_digit(block, (rows + tile_rows - 1) / tile_rows) * tile_rows;
  const Index index = take_digit(block, groups);
  const Index part = block;
  const Group group{x, w, y, index * W::channels, index * group_outputs};

  Fragment<T, tile_columns> sums;
  for (Index first_k = part * tile_k; first_k < k_size; first_k += parts * tile_k) {
    __syncthreads();
    gather<channels_last != (pass == Pass::w)>(left, first_row, rows, first_k,
                                               [&](Index row, Index k) { return group.left(row, k); });
    gather<!channels_last || pass == Pass::y>(right, first_column, columns, first_k,
                                              [&](Index column, Index k) { return group.right(column, k); });
    __syncthreads();
    add_row_products(sums, left, right);
  }

  sums.for_each([&](int b, int half, int i) {
    const Index row = first_row + sums.row(half), column = first_column + sums.column(b, i);
    if (row >= rows || column >= columns) return;
    const Wide<T> sum = sums.at[b][half][i];
    if (pass == Pass::y) {
      group.y_at(PixelOfY(row), column) = cast<T>(sum);
    } else if (pass == Pass::x) {
      group.x_at(PixelOfX(row), column) = cast<T>(sum);
    } else {
      const ChannelTap tap(row);
      const Index filter = (group.first_output + column) * W::channels + tap.channel;
      put_weight_sum(w, partial, part, filter * taps + tap.row * W::width + tap.column, sum);
    }
  });
}
