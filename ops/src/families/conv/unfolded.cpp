#include "conv/unfolded.h"

#include <snug/views.h>

#include <algorithm>

#include "conv/library.h"
#include "gemm/gemm_op.h"
#include "index/mapped_loop.h"
#include "scratch.h"

namespace snug::conv {
namespace {

int64_t pixels(const Problem& p) { return p.y.size() / p.y.shape(1); }

/// 0 if they are the image itself.
int64_t bytes_of_patches(const Problem& p) {
  const auto is_plain = [](const Window& w) {
    return w.stride == 1 && w.padding_before + w.padding_after == 0;
  };
  if (p.taps() == 1 && std::ranges::all_of(p.windows, is_plain)) return 0;
  return round_up(checked_mul(pixels(p), p.k() * itemsize(p.dtype())), detail::allocation_alignment);
}

/// Writes (images, rows, columns, taps down, taps across, channels).
Node unfolding(const Problem& p, const Tensor& patches) {
  std::vector<indexing::Coordinate> at = {{{{0}}}, {{{5}}}};
  for (int64_t axis = 1; const Window& w : p.windows) {
    at.push_back({{{axis, w.stride}, {axis + 2, w.dilation}}, -w.padding_before});
    ++axis;
  }
  indexing::MappedLoop loop("unfold", patches.shape(), patches.device());
  loop.store(patches, loop.inside(p.x.shape(), at, loop.read(p.x, at), 0));
  return loop.node();
}

class UnfoldedLaunch final : public Launch {
 public:
  UnfoldedLaunch(const Problem& p, const Operands& operands, const LibraryEpilogue& epilogue, Target target)
      : patch_bytes_(bytes_of_patches(p)) {
    const auto as_matrix = [](const Tensor& t, int64_t rows, int64_t columns, int64_t stride) {
      return t.with_layout({{rows, columns}, {stride, 1}, t.layout().offset});
    };
    const int64_t rows = pixels(p), columns = p.y.shape(1), k = p.k();
    Tensor patches = p.x;
    if (patch_bytes_ > 0) {
      patches = detail::placeholder(
          {p.y.shape(0), p.y.shape(2), p.y.shape(3), p.w.shape(2), p.w.shape(3), p.x.shape(1)}, p.dtype(),
          p.x.device());
      unfolding_ = unfolding(p, patches);
      unfold_ = unfolding_.op->prepare(unfolding_, target);
    }
    Operands product{{as_matrix(patches, rows, k, k), transpose(as_matrix(p.w, columns, k, k))},
                     {as_matrix(p.y, rows, columns, columns)}};
    for (const auto& [place, stride] : {std::pair{epilogue.bias, int64_t{0}}, {epilogue.residual, columns}}) {
      if (!place) continue;
      addends_.push_back(*place);
      product.inputs.push_back(as_matrix(operands.inputs[*place], rows, columns, stride));
    }
    const gemm::GemmOp op({epilogue.relu ? gemm::Activation::relu : gemm::Activation::none}, "conv");
    target.workspace = op.workspace(product, {.gemm = target.workspace - patch_bytes_});
    multiply_ = op.prepare(product, target);
  }

  void enqueue(const Addresses& at) const override {
    if (unfold_) {
      Addresses own{.outputs = {at.workspace}, .stream = at.stream};
      for (const Tensor& t : unfolding_.inputs)
        own.inputs.push_back(t.storage()->is_addressed() ? at.inputs[0]
                                                         : detail::address_in(t.storage()->data(), t));
      unfold_->enqueue(own);
    }
    multiply_->enqueue(of_product(at));
  }

  bool wants_tuning() const override { return multiply_->wants_tuning(); }
  void tune(const Addresses& at) override { multiply_->tune(of_product(at)); }

 private:
  Addresses of_product(const Addresses& at) const {
    Addresses own{{unfold_ ? at.workspace : at.inputs[0], at.inputs[1]},
                  at.outputs,
                  static_cast<std::byte*>(at.workspace) + patch_bytes_,
                  at.stream};
    for (const size_t place : addends_) own.inputs.push_back(at.inputs[place]);
    return own;
  }

  int64_t patch_bytes_;
  Node unfolding_;
  std::unique_ptr<Launch> unfold_, multiply_;
  std::vector<size_t> addends_;
};

}  // namespace

bool suits_unfolding(const Problem& p, int64_t workspace) {
  // An eager launch serves any input of the same alignment, and the loop knows where its words start.
  if (p.pass != Pass::y || itemsize(p.dtype()) != 2 || p.groups() > 1 || shared_packing(p) != true ||
      p.x.alignment() < 16)
    return false;
  const int64_t bytes = bytes_of_patches(p);
  return bytes == 0 || (pixels(p) <= p.y.shape(1) && bytes <= workspace);
}

std::unique_ptr<Launch> prepare_unfolded(const Problem& problem, const Operands& operands,
                                         const LibraryEpilogue& epilogue, Target target) {
  return std::make_unique<UnfoldedLaunch>(problem, operands, epilogue, std::move(target));
}

}  // namespace snug::conv
