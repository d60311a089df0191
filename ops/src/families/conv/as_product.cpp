#include "conv/as_product.h"

#include <snug/views.h>

#include <algorithm>

#include "conv/library.h"
#include "gemm/gemm_op.h"
#include "index/mapped_loop.h"
#include "scratch.h"

namespace snug::conv {
namespace {

constexpr int64_t few_outputs = 8, most_taps = 25;
// So the patches are at most this many times as large as the weight.
constexpr int64_t pixels_per_output = 4;

int64_t pixels(const Tensor& images) { return images.size() / images.shape(1); }
bool has_stride_of_one(const Problem& p) { return p.windows[0].stride == 1 && p.windows[1].stride == 1; }

/// Its patches are the image itself.
bool is_pointwise(const Problem& p) {
  return p.taps() == 1 && has_stride_of_one(p) && pixels(p.x) == pixels(p.y);
}

bool adds_taps(const Problem& p) {
  return p.y.shape(1) <= few_outputs && p.taps() > 1 && p.taps() <= most_taps && has_stride_of_one(p);
}

/// What lies between the two kernels.
Tensor scratch_for(const Problem& p) {
  const Shape &x = p.x.shape(), &w = p.w.shape(), &y = p.y.shape();
  if (adds_taps(p)) return detail::placeholder({w[0], w[2], w[3], x[0], x[2], x[3]}, f32, p.x.device());
  return detail::placeholder({is_pointwise(p) ? 0 : y[0], y[2], y[3], w[2], w[3], x[1]}, p.dtype(),
                             p.x.device());
}

int64_t bytes_for(const Tensor& scratch) { return round_up(scratch.nbytes(), detail::allocation_alignment); }

Tensor as_matrix(const Tensor& t, int64_t rows, int64_t columns) {
  return t.with_layout({{rows, columns}, {columns, 1}, t.layout().offset});
}

Node product(Operands operands, bool relu = false) {
  const gemm::Settings settings{relu ? gemm::Activation::relu : gemm::Activation::none};
  return {std::move(operands), std::make_shared<gemm::GemmOp>(settings, "conv")};
}

std::vector<Node> by_patches(const Problem& p, const Operands& operands, const LibraryEpilogue& epilogue,
                             const Tensor& patches) {
  std::vector<Node> nodes;
  if (!is_pointwise(p)) {
    std::vector<indexing::Coordinate> at = {{{{0}}}, {{{5}}}};
    for (int64_t axis = 1; const Window& w : p.windows) {
      at.push_back({{{axis, w.stride}, {axis + 2, w.dilation}}, -w.padding_before});
      ++axis;
    }
    indexing::MappedLoop loop("unfold", patches.shape(), patches.device());
    loop.store(patches, loop.inside(p.x.shape(), at, loop.read(p.x, at), 0));
    nodes.push_back(loop.node());
  }
  const int64_t rows = pixels(p.y), columns = p.y.shape(1);
  Operands all{
      {as_matrix(nodes.empty() ? p.x : patches, rows, p.k()), transpose(as_matrix(p.w, columns, p.k()))},
      {as_matrix(p.y, rows, columns)}};
  if (epilogue.bias)
    all.inputs.push_back(
        broadcast_to(as_matrix(operands.inputs[*epilogue.bias], 1, columns), {rows, columns}));
  if (epilogue.residual) all.inputs.push_back(as_matrix(operands.inputs[*epilogue.residual], rows, columns));
  nodes.push_back(product(std::move(all), epilogue.relu));
  return nodes;
}

std::vector<Node> by_taps(const Problem& p, const Operands& operands, const LibraryEpilogue& epilogue,
                          const Tensor& taps) {
  indexing::MappedLoop loop("add_taps", p.y.shape(), p.y.device());
  loop::Value sum = loop.constant(0, f32);
  for (int64_t tap = 0; tap < p.taps(); ++tap) {
    const std::array place = {tap / p.w.shape(3), tap % p.w.shape(3)};
    const Tensor images = transpose(select(select(taps, 1, place[0]), 1, place[1]), 0, 1);
    std::vector<indexing::Coordinate> at = indexing::same_axes(4);
    for (const int axis : {0, 1})
      at[axis + 2].start = place[axis] * p.windows[axis].dilation - p.windows[axis].padding_before;
    sum = sum + loop.inside(images.shape(), at, loop.read(images, at), 0);
  }
  for (const std::optional<size_t>& addend : {epilogue.bias, epilogue.residual}) {
    if (addend) sum = sum + loop.load(operands.inputs[*addend]).widened();
  }
  loop.store(p.y, epilogue.relu ? loop::apply("relu", {sum}) : sum);
  const int64_t rows = p.y.shape(1) * p.taps(), channels = p.x.shape(1);
  return {product({{as_matrix(p.w, rows, channels), transpose(as_matrix(p.x, pixels(p.x), channels))},
                   {as_matrix(taps, rows, pixels(p.x))}}),
          loop.node()};
}

/// Runs nodes whose operands are views of a node's own, or of a scratch tensor at the start of its workspace.
class Sequence final : public Launch {
 public:
  Sequence(std::vector<Node> nodes, Operands operands, const Tensor& scratch, Target target)
      : nodes_(std::move(nodes)), operands_(std::move(operands)), scratch_bytes_(bytes_for(scratch)) {
    const WorkspaceLimits limits{.gemm = target.workspace - scratch_bytes_};
    for (const Node& node : nodes_) {
      target.workspace = node.op->workspace(node, limits);
      launches_.push_back(node.op->prepare(node, target));
    }
  }

  void enqueue(const Addresses& at) const override {
    for (size_t i = 0; i < nodes_.size(); ++i) launches_[i]->enqueue(addresses_of(nodes_[i], at));
  }

  bool wants_tuning() const override { return std::ranges::any_of(launches_, &Launch::wants_tuning); }
  void tune(const Addresses& at) override {
    for (size_t i = 0; i < nodes_.size(); ++i) launches_[i]->tune(addresses_of(nodes_[i], at));
  }

 private:
  void* address_of(const Tensor& t, const Addresses& at) const {
    if (!t.storage()->is_addressed()) return detail::address_in(t.storage()->data(), t);
    const auto from = [&](void* first, int64_t offset) {
      return static_cast<std::byte*>(first) + (t.layout().offset - offset) * itemsize(t.dtype());
    };
    for (size_t i = 0; i < operands_.inputs.size(); ++i) {
      if (operands_.inputs[i].storage() == t.storage())
        return from(at.inputs[i], operands_.inputs[i].layout().offset);
    }
    const Tensor& result = operands_.outputs[0];
    return result.storage() == t.storage() ? from(at.outputs[0], result.layout().offset)
                                           : from(at.workspace, 0);
  }

  Addresses addresses_of(const Node& node, const Addresses& at) const {
    Addresses own{{},
                  {address_of(node.outputs[0], at)},
                  static_cast<std::byte*>(at.workspace) + scratch_bytes_,
                  at.stream};
    for (const Tensor& t : node.inputs) own.inputs.push_back(address_of(t, at));
    return own;
  }

  std::vector<Node> nodes_;
  Operands operands_;
  int64_t scratch_bytes_;
  std::vector<std::unique_ptr<Launch>> launches_;
};

}  // namespace

bool suits_product(const Problem& p, int64_t workspace) {
  // An eager launch serves any operands of the same alignment, and a stencil knows where its words start.
  if (p.pass != Pass::y || itemsize(p.dtype()) != 2 || p.groups() > 1 || shared_packing(p) != true ||
      std::min(p.x.alignment(), p.y.alignment()) < 16)
    return false;
  return (is_pointwise(p) || adds_taps(p) || pixels(p.y) <= pixels_per_output * p.y.shape(1)) &&
         bytes_for(scratch_for(p)) <= workspace;
}

std::unique_ptr<Launch> prepare_as_product(const Problem& p, const Operands& operands,
                                           const LibraryEpilogue& epilogue, const Target& target) {
  const Tensor scratch = scratch_for(p);
  return std::make_unique<Sequence>((adds_taps(p) ? by_taps : by_patches)(p, operands, epilogue, scratch),
                                    operands, scratch, target);
}

}  // namespace snug::conv
