#include "gemm/tiled.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "jit/module.h"
#include "jit/named_launch.h"

namespace snug::gemm {
namespace {

/// A block is a square of threads with this side.
constexpr int64_t side = 16;
constexpr int64_t sliced_k_stages = 4, sliced_k_shared_bytes = sliced_k_stages * 20_KiB;
constexpr int64_t narrow_length = 256;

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

Tile narrow_tile(const Problem& problem) {
  const int64_t m = problem.m.size, n = problem.n.size;
  return m >= n ? Tile{narrow_length, round_up(n, side)} : Tile{round_up(m, side), narrow_length};
}

DType accumulator_of(const Problem& problem) {
  return accumulator_dtype(problem[left].dtype, problem[right].dtype, problem[result].dtype);
}

/// With the sizes as constants, or else as the kernel's second parameter.
std::string kernel_source(const Problem& problem, std::string_view file, bool has_constant_axes,
                          const std::string& members, int resident_blocks = 1) {
  const DType accumulator = accumulator_of(problem);
  // Unsigned, because that is the arithmetic that wraps.
  const std::string sum =
      is_integer(accumulator) ? fmt::format("u{}", 8 * itemsize(accumulator)) : to_string(accumulator);
  const auto element = [&](Role role) {
    return problem.has(role) ? to_string(problem[role].dtype) : "Absent";
  };
  const auto is_nearer = [&](const Axis& lines, Role role) {
    return std::abs(lines.stride[role]) < std::abs(problem.k.stride[role]);
  };
  std::string axes;
  for (const Axis& axis : problem.axes())
    axes += fmt::format("{{{}, {{{}}}}}, ", axis.size, fmt::join(axis.stride, ", "));
  return fmt::format(
      R"(constexpr int batch_rank = {};
#include "gemm/kernels/{}.cuh"
struct Problem {{
  using Sum = {};
  using Left = {};
  using Right = {};
  using Result = {};
  using Bias = {};
  using Residual = {};
  static constexpr Activation activation = Activation({});
  static constexpr bool rows_are_nearer = {}, columns_are_nearer = {};
  {}
  {}
}};
extern "C" __global__ void __launch_bounds__(threads{})
matmul(const __grid_constant__ ByRole<void*> operands, const __grid_constant__ Axes axes) {{
  await_inputs();
  multiply<Problem>({}operands);
}}
)",
      problem.batch.size(), file, sum, element(left), element(right), element(result), element(bias),
      element(residual), static_cast<int>(problem.settings.activation), is_nearer(problem.m, left),
      is_nearer(problem.n, right), members,
      has_constant_axes ? fmt::format("static DEVICE constexpr Axes axes() {{ return {{{{{}}}}}; }}", axes)
                        : "",
      resident_blocks > 1 ? fmt::format(", {}", resident_blocks) : "", has_constant_axes ? "" : "axes, ");
}

class OwnLaunch final : public jit::NamedLaunch {
 public:
  OwnLaunch(Problem problem, const std::string& source, int64_t blocks, const Target& target,
            int64_t shared_bytes = 0, bool shrinks_l1 = false)
      : problem_(std::move(problem)),
        kernel_(jit::load(source, target)->kernel("matmul")),
        grid_{.blocks = blocks,
              .threads = side * side,
              .shared_bytes = shared_bytes,
              .shrinks_l1 = shrinks_l1} {}

  void enqueue(const Addresses& at) const override {
    ByRole<void*> operands = problem_.addresses(at);
    std::vector<Axis> axes = problem_.axes();
    std::array<void*, 2> arguments = {&operands, axes.data()};
    kernel_->launch_with(grid_, at.stream, arguments.data());
  }

 private:
  Problem problem_;
  std::shared_ptr<const jit::Kernel> kernel_;
  jit::Grid grid_;
};

bool has_dense_result(const Problem& problem) {
  std::vector<Axis> axes = problem.axes();
  axes.erase(axes.begin() + 2);
  int64_t stride = 1;
  return std::ranges::all_of(axes, [&](const Axis& axis) {
    return axis.stride[result] == std::exchange(stride, stride * axis.size);
  });
}

/// What the start of every run of an operand along `axis` is a multiple of, in bytes.
int64_t run_alignment(const Problem& problem, Role role, size_t axis) {
  const std::vector<Axis> axes = problem.axes();
  int64_t bits = 16 | problem[role].alignment;
  for (size_t i = 0; i < axes.size(); ++i)
    bits |= i == axis ? 0 : axes[i].stride[role] % 16 * itemsize(problem[role].dtype);
  return bits & -bits;
}

}  // namespace

std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target) {
  const Tile tile = choose_tile(problem, accumulator_of(problem), target.gpu);
  const std::string members = fmt::format("static constexpr int tile_m = {}, tile_n = {};", tile.m, tile.n);
  return std::make_unique<OwnLaunch>(problem, kernel_source(problem, "tiled", false, members),
                                     std::min<int64_t>(tile_count(problem, tile), INT32_MAX), target);
}

bool is_small(const Problem& problem) {
  constexpr double most_multiply_adds = 0x1p26;
  constexpr int64_t most_tiles = 4096;
  return accumulator_of(problem) == f32 && problem[left].dtype == f32 && !problem.settings.tf32 &&
         problem.multiply_adds() <= most_multiply_adds && tile_count(problem, {side, side}) <= most_tiles;
}

std::unique_ptr<Launch> prepare_small(const Problem& problem, const Target& target) {
  return std::make_unique<OwnLaunch>(problem, kernel_source(problem, "small", true, ""),
                                     tile_count(problem, {side, side}), target);
}

bool suits_sliced_k(const Problem& problem, const GpuInfo& gpu) {
  constexpr int64_t least_terms = 256;
  const std::vector<Axis> axes = problem.axes();
  const auto has_whole_words = [&](Role role, size_t lines) {
    const size_t nearer = std::abs(axes[lines].stride[role]) < std::abs(problem.k.stride[role]) ? lines : 2;
    return problem[role].dtype == f32 && axes[nearer].stride[role] == 1 && axes[nearer].size % 4 == 0 &&
           run_alignment(problem, role, nearer) == 16;
  };
  return is_small(problem) && problem.k.size >= least_terms && has_whole_words(left, 0) &&
         has_whole_words(right, 1) && gpu.shared_memory_per_block >= sliced_k_shared_bytes;
}

std::unique_ptr<Launch> prepare_sliced_k(const Problem& problem, const Target& target) {
  // The larger tile reads half as much, which pays while it keeps half of the GPU busy.
  const int64_t tile = 2 * tile_count(problem, {32, 32}) > target.gpu.multiprocessors ? 32 : 16;
  const std::string members =
      fmt::format("static constexpr int tile = {}, tile_k = {}, stages = {}, shared_bytes = {};", tile,
                  2048 / tile, sliced_k_stages, sliced_k_shared_bytes);
  return std::make_unique<OwnLaunch>(problem, kernel_source(problem, "sliced_k", true, members),
                                     tile_count(problem, {tile, tile}), target, sliced_k_shared_bytes,
                                     /*shrinks_l1=*/true);
}

bool is_narrow(const Problem& problem, const GpuInfo& gpu) {
  // With 10 by 8 sums in each thread, two blocks fit a multiprocessor.
  constexpr int64_t most_lines = 80;
  // A shorter product is not worth compiling for.
  constexpr double least_multiply_adds = 0x1p28;
  const auto [lines, length] = std::minmax(problem.m.size, problem.n.size);
  const int64_t tiles = tile_count(problem, narrow_tile(problem));
  return accumulator_of(problem) == f32 && problem[left].dtype == f32 && problem[right].dtype == f32 &&
         !problem.settings.tf32 && lines > side / 2 && lines <= most_lines && length >= narrow_length &&
         problem.k.size < INT32_MAX && problem.multiply_adds() >= least_multiply_adds &&
         tiles >= gpu.multiprocessors && tiles <= INT32_MAX;
}

std::unique_ptr<Launch> prepare_narrow(const Problem& problem, const Target& target) {
  constexpr int64_t stages = 4, shared_bytes = 44_KiB;
  const Tile tile = narrow_tile(problem);
  const std::string members =
      fmt::format("static constexpr int long_tile = {}, short_tile = {}, stages = {}, shared_bytes = {};",
                  narrow_length, std::min(tile.m, tile.n), stages, shared_bytes);
  return std::make_unique<OwnLaunch>(problem,
                                     kernel_source(problem, "narrow", true, members, /*resident_blocks=*/2),
                                     tile_count(problem, tile), target, shared_bytes);
}

bool is_tiny(const Problem& problem) {
  constexpr int64_t most_terms = 32;
  // Fewer take no longer than a launch, however they are computed.
  constexpr double least_multiply_adds = 0x1p22;
  constexpr double most_multiply_adds = 0x1p39;
  return problem.k.size <= most_terms && std::min(problem.m.size, problem.n.size) <= most_terms &&
         problem.multiply_adds() >= least_multiply_adds && problem.multiply_adds() <= most_multiply_adds &&
         has_dense_result(problem);
}

std::unique_ptr<Launch> prepare_tiny(const Problem& problem, const Target& target) {
  const int64_t item = itemsize(problem[result].dtype);
  const int64_t run = std::clamp<int64_t>(std::min<int64_t>(problem[result].alignment, 16) / item, 1, 8);
  const int64_t count = problem.m.size * problem.n.size * problem.batch_size();
  const std::string members = fmt::format(
      "using Index = {};\n  static constexpr int run = {}, left_alignment = {}, right_alignment = {};",
      count <= INT32_MAX ? "u32" : "u64", run, run_alignment(problem, left, 0),
      run_alignment(problem, right, 2));
  return std::make_unique<OwnLaunch>(problem, kernel_source(problem, "tiny", true, members),
                                     ceil_div(count, run * side * side), target);
}

}  // namespace snug::gemm
