#include "gemm/grouped_pipelined.h"

#include <snug/views.h>

#include <algorithm>
#include <utility>

#include "jit/named_launch.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

/// Of ListedTile and Span in the kernels.
constexpr int64_t entry_bytes = 32, span_bytes = 12;
/// The list's kernel sorts the groups in shared memory, and each of its warps reads their sizes.
constexpr int64_t most_groups = 2048;
constexpr int64_t most_tiles = int64_t{1} << 30;

/// The entries of the list, but for the one that ends it.
int64_t list_length(const Pipelined& product, const PipelinedSchedule& schedule) {
  return product.groups.most_row_tiles(product.rows, Pipelined::tile_rows * schedule.cluster_rows) *
         ceil_div(product.columns * product.slices, Pipelined::tile_columns * schedule.cluster_columns) *
         product.batches;
}

class SizesLastLaunch final : public jit::NamedLaunch {
 public:
  explicit SizesLastLaunch(std::unique_ptr<Launch> launch) : launch_(std::move(launch)) {}

  void enqueue(const Addresses& at) const override {
    Addresses own = at;
    std::rotate(own.inputs.begin() + 2, own.inputs.begin() + 3, own.inputs.end());
    launch_->enqueue(own);
  }
  std::string_view implementation() const override { return GroupedPipelined::name; }

 private:
  std::unique_ptr<Launch> launch_;
};

}  // namespace

std::optional<GroupedPipelined> GroupedPipelined::of(const Groups& groups, loop::Fused fused) {
  std::vector<Tensor>& inputs = fused.core.inputs;
  const Tensor weights = inputs[1];
  if (inputs[0].size() == 0 || groups.count == 0 || groups.count > most_groups) return {};
  inputs.pop_back();
  if (groups.ragged == Ragged::rows) {
    inputs[1] = select(weights, 0, 0);
  } else {
    for (Tensor& t : inputs) t = broadcast_to(t, {groups.count, t.shape(0), t.shape(1)});
  }
  if (!fused.epilogue) {
    const Tensor out = fused.core.outputs[0];
    fused.core.outputs[0] = detail::placeholder(out.shape(), out.dtype(), out.device());
    fused.epilogue = {0, loop::Loop::assignment(out, fused.core.outputs[0])};
  }
  std::optional<Pipelined> product = Pipelined::of(fused);
  if (!product || !product->sums.empty()) return {};

  // A box must start at a multiple of 16 bytes, so the ragged axis cannot be a contiguous one.
  if (groups.ragged == Ragged::rows) {
    const int64_t stride = weights.strides()[0];
    if (!product->left.is_along_k) return {};
    if (groups.count > 1 && stride != 0) {
      if (stride < 0 || stride % 8 != 0 || stride > BoxSource::longest_stride) return {};
      product->right.source.batches = groups.count;
      product->right.source.batch_stride = stride;
    }
  } else {
    if (product->left.is_along_k || product->right.is_along_k || product->batches != groups.count) return {};
    // See `TileWalk::coordinate`.
    for (BoxSource* source : {&product->left.source, &product->right.source}) {
      source->batches = std::exchange(source->outer, Pipelined::box_side);
      source->batch_stride = source->outer_stride;
    }
  }
  product->groups = groups;
  if (list_length(*product, {}) > most_tiles) return {};
  return GroupedPipelined(std::move(*product), std::move(fused));
}

int64_t GroupedPipelined::workspace() const { return (list_length(product_, {}) + 1) * entry_bytes; }

std::unique_ptr<Launch> GroupedPipelined::prepare(const Target& target) const {
  return std::make_unique<SizesLastLaunch>(product_.prepare(plain_, target));
}

std::unique_ptr<Launch> prepare_tile_list(const Pipelined& product, const PipelinedSchedule& schedule,
                                          const PipelinedShape& shape, int64_t clusters,
                                          const Target& target) {
  const bool cuts_rows = product.groups.ragged == Ragged::rows;
  const std::string source = fmt::format(
      R"(using Size = {};
constexpr u32 cluster_rows = {}, tile_rows = {}, tile_columns = {}, clusters_of_lane = {};
#include "gemm/kernels/grouped_list.cuh"
extern "C" __global__ void list_tiles(const __grid_constant__ Shape shape, const __grid_constant__ Sizes<Size> sizes,
                                      ListedTile* list, u32 length, u32 clusters) {{
  await_inputs();
  list_ragged_{}(shape, sizes, list, length, clusters);
}}
)",
      product.groups.dtype, schedule.cluster_rows, schedule.cluster_rows * Pipelined::tile_rows,
      schedule.cluster_columns * Pipelined::tile_columns / product.slices,
      ceil_div(target.gpu.multiprocessors / schedule.cluster(), 32), cuts_rows ? "rows" : "terms");
  const int64_t length = list_length(product, schedule);
  constexpr int warps = 8;
  const jit::Grid grid{.blocks = cuts_rows ? ceil_div(length / shape.column_tiles + 1, warps) : 1,
                       .threads = 32 * warps,
                       .shared_bytes = cuts_rows ? 0 : 2 * span_bytes * product.groups.count,
                       .shrinks_l1 = true};
  return jit::make_launch([=, kernel = jit::load(source, target)->kernel("list_tiles"),
                           argument = product.groups.argument(target)](const Addresses& at) {
    Groups::Argument sizes = argument;
    sizes.data = at.inputs.back();
    kernel->launch(grid, at.stream, shape, sizes, at.workspace, static_cast<uint32_t>(length),
                   static_cast<uint32_t>(clusters));
  });
}

}  // namespace snug::gemm
