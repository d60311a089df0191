// Generates the kernel of a Matvec around byte_tiles.cuh.

#include <algorithm>

#include "gemm/matvec_source.h"

namespace snug::gemm {
namespace {

constexpr int threads = 256;

/// The sizes that byte_tiles.cuh describes.
struct Tile {
  int64_t group, splits;

  int64_t rows() const { return threads / 32 / splits * 16; }
  /// Rows of 128 bytes at least.
  int64_t depth() const { return splits == 1 ? 2 : 1; }
  int64_t stage_bytes() const { return (rows() + 2 * group) * splits * depth() * 64; }
  int64_t blocks(const Matvec& matvec) const {
    return ceil_div(matvec.count(), group) * ceil_div(matvec.outputs(), rows() / matvec.parts());
  }
};

/// A large tile reads the operands fewer times, so it is the largest that nearly fills the GPU.
Tile choose_tile(const Matvec& matvec, const GpuInfo& gpu) {
  constexpr std::array<Tile, 9> tiles = {
      {{64, 1}, {32, 1}, {64, 2}, {16, 1}, {32, 2}, {16, 2}, {32, 4}, {16, 4}, {16, 8}}};
  const auto suits = [&](const Tile& tile) {
    return tile.group / 2 < matvec.count() && 4 * tile.blocks(matvec) >= 3 * gpu.multiprocessors;
  };
  return *std::find_if(tiles.begin(), tiles.end() - 1, suits);
}

}  // namespace

std::unique_ptr<Launch> prepare_byte_tiles(const Matvec& matvec, const Target& target) {
  const Tile tile = choose_tile(matvec, target.gpu);
  const int64_t stages = streaming_shared_bytes(target.gpu) / tile.stage_bytes();
  const std::string head = fmt::format(
      "constexpr i64 vector_stride = {};\n"
      "constexpr int group = {}, threads = {}, splits = {}, depth = {}, stages = {};\n"
      "#include \"gemm/kernels/byte_tiles.cuh\"\n",
      matvec.before.loop.inputs[0].strides[0], tile.group, threads, tile.splits, tile.depth(), stages);
  MatvecSource source(matvec);
  const std::array arguments = {source.input(0), source.input(1), source.number(matvec.outputs()),
                                source.number(matvec.count())};
  const std::string kernel = fmt::format(
      R"(extern "C" __global__ void __launch_bounds__(threads) matvec(const __grid_constant__ Parameters parameters) {{
  multiply(global_pointer<i8>({}), global_pointer<T>({}), {}, {},
           [&](u32 vector, u32 output) {{ return epilogue(parameters, vector, output); }});
}}
)",
      arguments[0], arguments[1], arguments[2], arguments[3]);
  return source.prepare(head, kernel, {tile.blocks(matvec), threads, stages * tile.stage_bytes()}, target);
}

}  // namespace snug::gemm
