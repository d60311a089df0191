// Generates the kernel of a Matvec around strips.cuh.

#include <algorithm>

#include "gemm/matvec_source.h"

namespace snug::gemm {

std::unique_ptr<Launch> prepare_strips(const Matvec& matvec, const Target& target) {
  constexpr int threads = 256;
  constexpr int64_t warps = threads / 32, strip_rows = 32, fewest_outputs = 8;
  // Each group of vectors has its own part of the card, and the groups share the matrix in L2.
  const int64_t groups = ceil_div(matvec.count(), matvec.group());
  // A block on every multiprocessor leaves none with room for two of the next kernel, which starts early.
  const int64_t shares = std::min(std::max<int64_t>(target.gpu.multiprocessors / groups, 1),
                                  ceil_div(matvec.outputs(), fewest_outputs));

  // L2 is little faster than memory, and reading 8 vectors for each strip adds half to the traffic of i8.
  // Holding them pays from the third strip on. In q4 it needs no more registers than streaming them does.
  constexpr int64_t most_held_terms = 4096;
  const bool has_many_strips =
      matvec.matrix.dtype() == i8 && matvec.outputs() * matvec.parts() > 2 * shares * strip_rows;
  const bool is_held = !matvec.is_staged() && matvec.runs_on_tensor_cores(target.gpu) &&
                       matvec.k() <= most_held_terms && (matvec.is_q4() || has_many_strips);

  MatvecSource source(matvec);
  // The lanes of a quad read 64 bytes apart, so the next vector starts in the banks between.
  const Vectors vectors = place_vectors(matvec, source, threads, 16);
  const int64_t ring_offset = round_up(vectors.shared_bytes + warps * matvec.group() * strip_rows * 4, 128);
  const int64_t shared_bytes = streaming_shared_bytes(target.gpu);
  const int64_t stage_bytes = warps * 16 * (matvec.is_q4() ? 128 + 16 : 128);
  const std::string head = fmt::format(
      "{}constexpr i64 vector_stride = {};\n"
      "constexpr int group = {}, threads = {}, stages = {}, sums_offset = {}, ring_offset = {};\n"
      "constexpr bool on_tensor_cores = {}, is_constant = {}, is_staged = {}, is_held = {};\n"
      "#include \"gemm/kernels/strips.cuh\"\n",
      source.scale_strides(), vectors.stride, matvec.group(), threads,
      (shared_bytes - ring_offset) / stage_bytes, vectors.shared_bytes, ring_offset,
      matvec.runs_on_tensor_cores(target.gpu), matvec.fused.is_constant, matvec.is_staged(), is_held);

  const std::array arguments = {source.hints(),
                                groups > 1 ? source.number(groups) : "1",
                                source.number(matvec.outputs() / shares),
                                source.number(matvec.outputs() % shares),
                                source.input(0),
                                source.scales(),
                                matvec.group() > 1 ? source.number(matvec.count()) : "1"};
  // This kernel and the next wait beside a norm, and must leave it room. Otherwise its multiprocessors would
  // take none of their blocks, and others two. Held terms alone take 64 registers, as do q4's from L2.
  const int registers = is_held || (matvec.is_q4() && !matvec.is_staged()) ? 128 : 88;
  const std::string kernel =
      fmt::format(R"(DEVICE void stage(const Parameters& parameters, u32 block) {{
{}}}
extern "C" __global__ void __maxnreg__({}) matvec(const __grid_constant__ Parameters parameters) {{
{}  const u32 groups = {}, block = blockIdx.x % groups, share = blockIdx.x / groups, own = {}, longer = {};
  const u32 first = share * own + min(share, longer);
  multiply({{global_pointer<Weight>({}), {}, {}, first, first + own + (share < longer),
            int(min(u32({}) - block * group, u32(group)))}},
           [&] {{ stage(parameters, block); }},
           [&](u32 vector, u32 output) {{ return epilogue(parameters, block * group + vector, output); }});
}}
)",
                  vectors.staging, registers, arguments[0], arguments[1], arguments[2], arguments[3],
                  arguments[4], arguments[5], vectors.address, arguments[6]);
  const jit::Grid grid{
      .blocks = shares * groups, .threads = threads, .shared_bytes = shared_bytes, .shrinks_l1 = true};
  return source.prepare(head, kernel, grid, target);
}

}  // namespace snug::gemm
