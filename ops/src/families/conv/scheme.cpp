#include "conv/scheme.h"

#include <algorithm>
#include <numeric>

#include "vision/memory_order.h"

namespace snug::conv {
namespace {

// Those of a large GPU. A plan cannot ask the card.
constexpr int64_t multiprocessors = 132;

/// The size of the fewest equal tiles, of at most `most`, that cover `size`.
int64_t even_tile(int64_t size, int64_t most) {
  return ceil_div(size, ceil_div(size, std::max<int64_t>(most, 1)));
}

/// The blocks that are resident together, so that no part is left to run after the others.
int64_t parts_to_fill(int64_t blocks, int64_t resident, int64_t most) {
  return std::clamp<int64_t>(multiprocessors * resident / blocks, 1, std::max<int64_t>(most, 1));
}

/// A thread keeps a row of taps in registers, and going backwards a stride's worth of sums.
bool suits_depthwise_kernel(const Problem& p) {
  return is_depthwise(p.w.shape(), p.x.shape(1)) && (p.pass != Pass::x || p.windows[1].stride <= 32);
}

Scheme depthwise_scheme(const Problem& p) {
  constexpr int64_t longest_stride = 4;
  const bool backwards = p.pass == Pass::x, channels_last = is_channels_last(p);
  const Tensor& tiled = backwards ? p.x : p.y;
  const int64_t channels = tiled.shape(1), height = tiled.shape(2), width = tiled.shape(3);
  const Window &down = p.windows[0], &across = p.windows[1];
  // The taps, and the sums, that a thread has registers for.
  const int64_t room = 256 / itemsize(compute_dtype(p.dtype()));
  const bool holds_all = p.taps() <= room && (!backwards || down.stride <= longest_stride);
  const int64_t held = holds_all ? p.taps() : p.w.shape(3);

  int64_t lanes =
      channels_last && p.x.shape(1) == p.y.shape(1) ? std::gcd(channels, 16 / itemsize(p.dtype())) : 1;
  while (lanes > 1 && lanes * held > room) lanes /= 2;
  int64_t tile_width = even_tile(width, across.stride > longest_stride ? 1 : lanes > 2 ? 4 : 8);
  if (!channels_last && width % 4 == 0 && tile_width > 1) tile_width = std::gcd<int64_t>(width, 8);
  if (backwards) tile_width = round_up(tile_width, across.stride);
  const auto tiles_of = [&](int64_t rows) {
    return tiled.shape(0) * ceil_div(height, rows) * ceil_div(width, tile_width);
  };
  int64_t tile_height = 1;
  if (holds_all && down.stride <= longest_stride) {
    tile_height = even_tile(height, room * 7 / 8 / (lanes * tile_width));
    while (tile_height > 1 && tiles_of(tile_height) * (channels / lanes) < multiprocessors * 256)
      tile_height = ceil_div(tile_height, 2);
    if (backwards) tile_height = round_up(tile_height, down.stride);
  }

  const int64_t block_width = channels_last ? even_tile(channels / lanes, 32) : 1;
  const int64_t block_tiles = 128 / block_width, threads = block_width * block_tiles;
  const int64_t resident = 3, tiles = tiles_of(tile_height);
  const int64_t channel_blocks = ceil_div(channels, block_width * lanes);
  Scheme scheme{
      true,
      fmt::format(
          "constexpr int lanes = {}, tile_height = {}, tile_width = {}, block_width = {}, block_tiles = {};\n"
          "constexpr int resident_blocks = {};\nconstexpr bool holds_all_taps = {};\n"
          "#include \"conv/depthwise.cu\"\n",
          lanes, tile_height, tile_width, block_width, block_tiles, resident, holds_all),
      static_cast<int>(threads),
      channels_last ? channel_blocks * ceil_div(tiles, block_tiles) : ceil_div(tiles * channels, threads)};
  if (p.pass == Pass::w) {
    scheme.blocks = channel_blocks * (holds_all ? 1 : p.w.shape(2));
    scheme.parts = parts_to_fill(scheme.blocks, resident, tiles / block_tiles / 2);
  }
  scheme.instructions = static_cast<double>(p.y.size()) * (2.2 * static_cast<double>(p.taps()) + 8);
  return scheme;
}

/// Of the implicit GEMM. A share is a warp's on tensor cores, and otherwise a thread's.
struct Tiles {
  int64_t share_rows, share_columns, shares_down, shares_across, k;

  int64_t rows() const { return share_rows * shares_down; }
  int64_t columns() const { return share_columns * shares_across; }
};

Tiles tiles_for_tensor_cores(int64_t rows, int64_t columns) {
  const int64_t width = even_tile(columns, 128);
  Tiles tiles{32, 0, 0, width > 80 ? 2 : 1, 32};
  tiles.shares_down = even_tile(ceil_div(rows, tiles.share_rows), 8 / tiles.shares_across);
  if (tiles.shares_down <= 2) tiles.shares_across = std::min<int64_t>(ceil_div(width, 16), 4);
  tiles.share_columns = round_up(ceil_div(width, tiles.shares_across), 16);
  if (tiles.rows() > 128) tiles.k = 16;
  return tiles;
}

Tiles tiles_for_plain_sums(const Problem& p, int64_t rows, int64_t columns) {
  const int64_t share = columns > 32 && rows > 64 ? 8 : 4;
  const int64_t across = ceil_div(even_tile(columns, 16 * share), share);
  const int64_t down = across <= 2 ? 64 : across < 8 && share == 4 ? 32 : 16;
  Tiles tiles{share, share, std::min(down, round_up(ceil_div(rows, share), 8)), across, 8};
  // Wider sums or tables leave no room for more.
  if (share == 4 || p.dtype() == f64 || !fits_32_bits(p)) return tiles;
  // With channels first both operands are gathered singly, which twice the share hides better than twice the
  // step.
  const bool is_tall =
      p.pass != Pass::w && !is_channels_last(p) && rows >= 4 * multiprocessors * tiles.rows();
  (is_tall ? tiles.share_rows : tiles.k) = 16;
  return tiles;
}

Scheme product_scheme(const Problem& p, int sm) {
  const bool backwards = p.pass == Pass::x;
  int64_t phases = 1, pixels = p.x.shape(0), window = backwards ? p.w.shape(0) / p.groups() : p.w.shape(1);
  for (int64_t axis = 2; const Window& w : p.windows) {
    phases *= backwards ? std::min(w.stride, p.x.shape(axis)) : 1;
    pixels *= backwards ? ceil_div(p.x.shape(axis), w.stride) : p.y.shape(axis);
    window *= ceil_div(p.w.shape(axis++), backwards ? w.stride / std::gcd(w.stride, w.dilation) : 1);
  }
  const int64_t rows = p.pass == Pass::w ? window : pixels, k = p.pass == Pass::w ? pixels : window;
  const int64_t columns = backwards ? p.w.shape(1) : p.w.shape(0) / p.groups();

  // With fewer products for a row, the tensor cores' tiles are mostly padding.
  constexpr int64_t fewest_products = 256;
  const bool uses_tensor_cores =
      (p.dtype() == f16 || (p.dtype() == bf16 && sm >= 80)) && k > fewest_products / columns;
  Tiles tiles =
      uses_tensor_cores ? tiles_for_tensor_cores(rows, columns) : tiles_for_plain_sums(p, rows, columns);
  // Wider tables leave less shared memory.
  if (!fits_32_bits(p)) tiles.k = std::min<int64_t>(tiles.k, 16);
  const int64_t threads = tiles.shares_down * tiles.shares_across * (uses_tensor_cores ? 32 : 1);
  // A thread with over 64 registers of sums needs all that it can have.
  const int64_t sum_bytes = tiles.rows() * tiles.columns() / threads * itemsize(compute_dtype(p.dtype()));
  const int64_t resident = std::clamp<int64_t>((sum_bytes > 256 ? 256 : 512) / round_up(threads, 32), 1, 8);
  Scheme scheme{
      false,
      fmt::format(
          "constexpr int tile_rows = {}, tile_columns = {}, tile_k = {};\n"
          "constexpr int share_rows = {}, share_columns = {}, resident_blocks = {};\n"
          "constexpr bool uses_tensor_cores = {}, gathers_channels = {};\n#include \"conv/product.cu\"\n",
          tiles.rows(), tiles.columns(), tiles.k, tiles.share_rows, tiles.share_columns, resident,
          uses_tensor_cores, is_channels_last(p)),
      static_cast<int>(threads),
      p.groups() * phases * ceil_div(rows, tiles.rows()) * ceil_div(columns, tiles.columns())};
  if (p.pass == Pass::w) scheme.parts = parts_to_fill(scheme.blocks, resident, k / tiles.k / 8);
  const auto area = static_cast<double>(tiles.rows() * tiles.columns());
  const double each_k =
      14 * static_cast<double>(tiles.rows() + tiles.columns()) + area * (uses_tensor_cores ? 0.1 : 1.05);
  scheme.instructions =
      static_cast<double>(scheme.blocks) * (static_cast<double>(round_up(k, tiles.k)) * each_k + 8 * area);
  return scheme;
}

}  // namespace

Scheme scheme_for(const Problem& problem, int sm) {
  return suits_depthwise_kernel(problem) ? depthwise_scheme(problem) : product_scheme(problem, sm);
}

bool is_channels_last(const Problem& p) { return vision::has_channels_last(p.pass == Pass::x ? p.x : p.y); }

bool fits_32_bits(const Problem& p) {
  constexpr int64_t limit = int64_t{1} << 30;
  for (const Tensor& t : {p.x, p.w, p.y}) {
    if (t.size() >= limit || t.layout().span() > limit || std::max(t.shape(2), t.shape(3)) >= limit / 2)
      return false;
  }
  const auto is_small = [](const Window& w) {
    return std::max({w.stride, w.dilation, w.padding_before, w.padding_after}) < (1 << 20);
  };
  return std::ranges::all_of(p.windows, is_small);
}

}  // namespace snug::conv
