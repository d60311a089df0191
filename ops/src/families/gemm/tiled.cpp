#include "gemm/tiled.h"

#include <algorithm>
#include <bit>

#include "codegen/expression.h"
#include "jit/module.h"
#include "jit/named_launch.h"

namespace snug::gemm {
namespace {

/// A block is a square of threads with this side.
constexpr int64_t side = 16;

struct Tile {
  int64_t m, n;
};

int64_t tile_count(const Problem& problem, Tile tile) {
  return ceil_div(problem.m.size, tile.m) * ceil_div(problem.n.size, tile.n) * problem.batch_size();
}

/// A large tile reads the operands fewer times, so it is the largest that fits in registers and fills the
/// GPU.
Tile choose_tile(const Problem& problem, DType accumulator, const GpuInfo& gpu) {
  const auto covering = [&](const Axis& axis) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(axis.size)), side,
                               512 / itemsize(accumulator));
  };
  Tile tile{covering(problem.m), covering(problem.n)};
  while (tile_count(problem, tile) < gpu.multiprocessors && std::max(tile.m, tile.n) > side) {
    (tile.m > tile.n ? tile.m : tile.n) /= 2;
  }
  return tile;
}

/// The kernel's description of an operand: see `Operand` in panel.cuh.
std::string describe(const Problem& problem, Role role, std::string_view name) {
  if (!problem.has(role)) return fmt::format("  using {} = Absent;\n", name);
  Shape shape;
  Strides strides;
  for (const Axis& axis : problem.batch) {
    shape.insert(shape.begin(), axis.size);
    strides.insert(strides.begin(), axis.stride[role]);
  }
  return fmt::format(
      "  struct {} : Operand<{}, {}, {}, {}> {{\n"
      "    static DEVICE i64 start([[maybe_unused]] u64 batch) {{ return {}; }}\n"
      "  }};\n",
      name, problem[role].dtype, problem.m.stride[role], problem.n.stride[role], problem.k.stride[role],
      codegen::offset_expression(shape, strides, "batch"));
}

std::string kernel_source(const Problem& problem, DType accumulator, Tile tile, bool splits_k) {
  // Unsigned, because that is the arithmetic that wraps.
  const std::string sum =
      is_integer(accumulator) ? fmt::format("u{}", 8 * itemsize(accumulator)) : to_string(accumulator);
  return fmt::format(R"(#include "gemm/kernels/{}.cuh"
struct Problem {{
  using Sum = {};
  static constexpr i64 m = {}, n = {}, k = {}, tiles = {};
  static constexpr int tile_m = {}, tile_n = {};
  static constexpr Activation activation = Activation({});
{}{}{}{}{}}};
extern "C" __global__ void __launch_bounds__(threads)
matmul(const void* left, const void* right, void* result, const void* bias, const void* residual) {{
  await_inputs();
  multiply<Problem>(left, right, result, bias, residual);
}}
)",
                     splits_k ? "small" : "tiled", sum, problem.m.size, problem.n.size, problem.k.size,
                     tile_count(problem, tile), tile.m, tile.n, static_cast<int>(problem.settings.activation),
                     describe(problem, left, "Left"), describe(problem, right, "Right"),
                     describe(problem, result, "Result"), describe(problem, bias, "Bias"),
                     describe(problem, residual, "Residual"));
}

class TiledLaunch final : public jit::NamedLaunch {
 public:
  TiledLaunch(const Problem& problem, const Target& target, bool splits_k) : problem_(problem) {
    const DType accumulator =
        accumulator_dtype(problem[left].dtype, problem[right].dtype, problem[result].dtype);
    const Tile tile = splits_k ? Tile{side, side} : choose_tile(problem, accumulator, target.gpu);
    kernel_ = jit::load(kernel_source(problem, accumulator, tile, splits_k), target)->kernel("matmul");
    grid_ = {.blocks = std::min<int64_t>(tile_count(problem, tile), INT32_MAX), .threads = side * side};
  }

  void enqueue(const Addresses& at) const override {
    const ByRole<void*> operands = problem_.addresses(at);
    kernel_->launch(grid_, at.stream, operands[left], operands[right], operands[result], operands[bias],
                    operands[residual]);
  }

 private:
  Problem problem_;
  std::shared_ptr<const jit::Kernel> kernel_;
  jit::Grid grid_;
};

}  // namespace

std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target) {
  return std::make_unique<TiledLaunch>(problem, target, false);
}

bool is_small(const Problem& problem) {
  constexpr double most_multiply_adds = 0x1p26;
  constexpr int64_t most_tiles = 4096;
  return accumulator_dtype(problem[left].dtype, problem[right].dtype, problem[result].dtype) == f32 &&
         problem[left].dtype == f32 && !problem.settings.tf32 &&
         problem.multiply_adds() <= most_multiply_adds && tile_count(problem, {side, side}) <= most_tiles;
}

std::unique_ptr<Launch> prepare_small(const Problem& problem, const Target& target) {
  return std::make_unique<TiledLaunch>(problem, target, true);
}

}  // namespace snug::gemm
