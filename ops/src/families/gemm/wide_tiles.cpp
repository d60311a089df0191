// Generates the kernel of a Matvec around wide_tiles.cuh.

#include <algorithm>

#include "gemm/boxes.h"
#include "gemm/matvec_source.h"
#include "jit/warpgroups.h"

namespace snug::gemm {
namespace {

constexpr int64_t round_k = 64;

struct Tile {
  int64_t rows, group;

  int64_t count(const Matvec& matvec) const {
    return checked_mul(ceil_div(matvec.count(), group), ceil_div(matvec.outputs(), rows / matvec.parts()));
  }
  int64_t stage_bytes(const Matvec& matvec) const { return group * 2 * round_k + rows * row_bytes(matvec); }
  static int64_t row_bytes(const Matvec& matvec) { return matvec.is_q4() ? round_k / 2 : round_k; }
};

/// A large tile converts the weights and reads the vectors fewer times, and a small one fills the GPU.
Tile choose_tile(const Matvec& matvec, const GpuInfo& gpu, int64_t most_rows) {
  const auto cost = [&](const Tile& tile) {
    if (tile.rows > most_rows) return INT64_MAX;
    return ceil_div(tile.count(matvec), gpu.multiprocessors) * (tile.rows + 96) * (tile.group + 32);
  };
  constexpr std::array<Tile, 5> tiles = {{{192, 128}, {128, 128}, {128, 64}, {128, 32}, {64, 32}}};
  return std::ranges::min(tiles, {}, cost);
}

int64_t vector_stride(const Matvec& matvec) { return matvec.before.loop.inputs[0].strides[0]; }

std::string head_for(const Matvec& matvec, const MatvecSource& source, const Tile& tile, int64_t threads,
                     int64_t stages, std::string_view file) {
  return fmt::format(
      "{}constexpr i64 vector_stride = {};\n"
      "constexpr int group = {}, tile_rows = {}, threads = {}, stages = {};\n"
      "#include \"gemm/kernels/{}\"\n",
      source.scale_strides(), vector_stride(matvec), tile.group, tile.rows, threads, stages, file);
}

/// The last arguments of `multiply`.
std::string product_and_epilogue(const Matvec& matvec, MatvecSource& source) {
  const std::array arguments = {source.scales(), source.number(matvec.outputs()),
                                source.number(matvec.count())};
  return fmt::format(
      "{{{}, u32({}), u32({})}},\n"
      "           [&](u32 vector, u32 output) {{ return epilogue(parameters, vector, output); }}",
      arguments[0], arguments[1], arguments[2]);
}

std::unique_ptr<Launch> prepare_for_any_card(const Matvec& matvec, const Target& target) {
  constexpr int64_t rows = 128, threads = 2 * rows, most_stages = 6;
  const Tile tile{rows, choose_tile(matvec, target.gpu, rows).group};
  const int64_t stages = std::min(streaming_shared_bytes(target.gpu) / tile.stage_bytes(matvec), most_stages);
  const int64_t shared_bytes = stages * tile.stage_bytes(matvec);
  MatvecSource source(matvec);
  const std::array arguments = {source.input(0), source.input(1), product_and_epilogue(matvec, source)};
  const std::string kernel = fmt::format(
      R"(extern "C" __global__ void __launch_bounds__(threads, {}) matvec(const __grid_constant__ Parameters parameters) {{
  multiply(global_pointer<Weight>({}), global_pointer<T>({}), {});
}}
)",
      target.gpu.shared_memory_per_block >= 2 * shared_bytes ? 2 : 1, arguments[0], arguments[1],
      arguments[2]);
  return source.prepare(head_for(matvec, source, tile, threads, stages, "wide_tiles_mma.cuh"), kernel,
                        {tile.count(matvec), threads, shared_bytes}, target);
}

/// The matrix and the vectors.
std::array<BoxSource, 2> box_sources(const Matvec& matvec, const Tile& tile) {
  const Tensor& matrix = matvec.matrix;
  const auto halves = [&](int64_t elements) { return elements * itemsize(matrix.dtype()) / 2; };
  const int64_t row_stride = halves(matrix.strides()[1]);
  return {{{nullptr, halves(matrix.shape(2)), matvec.outputs(), matvec.parts(), row_stride,
            matvec.parts() > 1 ? halves(matrix.strides()[0]) : row_stride, Tile::row_bytes(matvec) / 2,
            tile.rows / matvec.parts()},
           {nullptr, matvec.k(), matvec.count(), 1, vector_stride(matvec), vector_stride(matvec), round_k,
            tile.group}}};
}

}  // namespace

std::unique_ptr<Launch> prepare_wide_tiles(const Matvec& matvec, const Target& target) {
  constexpr int64_t most_stages = 16, barrier_bytes = 16 * most_stages;
  const Tile tile = choose_tile(matvec, target.gpu, INT64_MAX);
  const std::array sources = box_sources(matvec, tile);
  const auto suits_copy_engine = [](const BoxSource& source) {
    const auto [least, most] = std::minmax(source.outer_stride, source.batch_stride);
    return least >= source.inner && most <= BoxSource::longest_stride;
  };
  if (!jit::has_warpgroups(target.gpu) || !std::ranges::all_of(sources, suits_copy_engine))
    return prepare_for_any_card(matvec, target);

  const auto threads = static_cast<int>(2 * tile.rows + 32);
  const int64_t stages =
      std::min((target.gpu.shared_memory_per_block - barrier_bytes) / tile.stage_bytes(matvec), most_stages);
  MatvecSource source(matvec);
  const std::string text = fmt::format(
      R"(extern "C" __global__ void __launch_bounds__(threads, 1) matvec(const __grid_constant__ TensorMap matrix,
    const __grid_constant__ TensorMap vectors, const __grid_constant__ Parameters parameters) {{
  multiply(matrix, vectors, {});
}}
)",
      product_and_epilogue(matvec, source));
  const codegen::SlotKernel kernel =
      source.load(head_for(matvec, source, tile, threads, stages, "wide_tiles_wgmma.cuh"), text,
                  {std::min<int64_t>(tile.count(matvec), target.gpu.multiprocessors), threads,
                   stages * tile.stage_bytes(matvec) + barrier_bytes},
                  target);
  return jit::make_launch([kernel, sources, device = target.device](const Addresses& at) {
    kernel.launch(at, tensor_map(sources[0], at.inputs[0], device),
                  tensor_map(sources[1], at.inputs[1], device));
  });
}

}  // namespace snug::gemm
