#include "autograd/adjoints.h"

#include <snug/create.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <algorithm>

namespace snug::detail {
namespace {

// A storage's contributions are joined when there are this many, since each new one is compared with them
// all, or when they take this many times its bytes.
constexpr size_t most_pieces = 32;
constexpr int64_t most_copies = 4;

/// Sums over the axes along which `shape` was broadcast.
Tensor sum_to(const Tensor& grad, const Shape& shape, DType dtype) {
  if (broadcast_shapes(shape, grad.shape(), "a gradient rule") != grad.shape()) {
    throw ShapeError(fmt::format("a gradient rule gave {} for an input of {}", format_shape(grad.shape()),
                                 format_shape(shape)));
  }
  const int64_t added = grad.ndim() - std::ssize(shape);
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < grad.ndim(); ++axis) {
    if (grad.shape(axis) != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  return reshape(axes.empty() ? grad : sum(grad.to(promote(grad.dtype(), dtype)), axes), shape).to(dtype);
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.layout() == b.layout() || (a.size() == b.size() && a.layout().offset == b.layout().offset &&
                                      a.layout().is_dense() && b.layout().is_dense());
}

/// `grad`, which is for the view `from`, arranged for `to`, which has the same elements.
Tensor rearranged(const Tensor& grad, const Tensor& from, const Tensor& to) {
  if (from.layout() == to.layout()) return grad;
  const std::vector<int64_t> order = to.layout().axes_by_stride();
  std::vector<int64_t> inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return permute(reshape(permute(grad, from.layout().axes_by_stride()), permute(to, order).shape()), inverse);
}

}  // namespace

void Adjoints::add(const Tensor& view, const Tensor& grad) {
  if (view.size() == 0) return;
  Tensor distinct = unbroadcast(view);
  Tensor summed = sum_to(grad, distinct.shape(), view.dtype());
  // In the order of memory, so that sums of gradients are laid out as their tensor is.
  const std::vector<int64_t> order = distinct.layout().axes_by_stride();
  distinct = permute(distinct, order);
  summed = permute(summed, order);

  // Of windows that overlap, every n-th one is apart from the next, so they are added in n rounds.
  for (int64_t axis = distinct.ndim() - 1, reach = 0; axis >= 0; --axis) {
    const int64_t size = distinct.shape(axis), stride = std::abs(distinct.strides()[axis]);
    if (size > 1 && stride <= reach) {
      const int64_t rounds = std::min(reach / stride + 1, size);
      for (int64_t first = 0; first < rounds; ++first)
        add(slice(distinct, axis, first, size, rounds), slice(summed, axis, first, size, rounds));
      return;
    }
    reach += stride * (size - 1);
  }

  Pieces& pieces = pieces_[view.storage().get()];
  int64_t bytes = distinct.nbytes();
  for (Piece& piece : pieces) {
    bytes = checked_add(bytes, piece.view.nbytes());
    if (piece.written) return accumulate(piece, distinct, summed);
    if (same_elements(piece.view, distinct)) {
      piece = {distinct, rearranged(piece.grad, piece.view, distinct) + summed};
      return;
    }
  }
  pieces.push_back({distinct, summed});
  if (pieces.size() > most_pieces || bytes / most_copies > view.storage()->bytes()) join(pieces);
}

void Adjoints::accumulate(Piece& whole, const Tensor& view, const Tensor& grad) {
  ViewIndex<>& written = whole.written.value();
  const Tensor target = whole.grad.with_layout(view.layout());
  // A capture removes a copy, by having the gradient computed in place. It cannot remove an addition.
  if (written.overlaps(view)) {
    target += grad;
  } else {
    target.assign(grad);
  }
  written[view];
}

void Adjoints::join(Pieces& pieces) {
  if (pieces[0].written) return;
  std::stable_sort(pieces.begin(), pieces.end(),
                   [](const Piece& a, const Piece& b) { return a.view.size() > b.view.size(); });
  const Tensor& first = pieces[0].view;
  const Tensor whole =
      first.with_layout(Layout::contiguous({first.storage()->bytes() / itemsize(first.dtype())}));

  // Pieces that touch none before them are written, and the rest are added. If the former tile the storage,
  // as the results of a split do, it needs no zeros.
  std::vector<bool> is_first_there;
  int64_t covered = 0;
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    is_first_there.push_back(std::none_of(
        pieces.begin(), piece, [&](const Piece& other) { return may_overlap(other.view, piece->view); }));
    if (is_first_there.back()) covered += piece->view.size();
  }
  Piece joined{whole, covered == whole.size() ? empty_like(whole) : zeros_like(whole), ViewIndex<>()};
  for (const bool writes : {true, false}) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (is_first_there[i] == writes) accumulate(joined, pieces[i].view, pieces[i].grad);
    }
  }
  pieces = {std::move(joined)};
}

Tensor Adjoints::get(const Tensor& view, bool to_write) {
  Pieces& pieces = pieces_[view.storage().get()];
  const auto touches = [&](const Piece& piece) { return may_overlap(piece.view, view); };
  const auto piece = std::find_if(pieces.begin(), pieces.end(), touches);
  if (piece == pieces.end()) return {};
  if (!to_write && same_elements(piece->view, view) && std::none_of(piece + 1, pieces.end(), touches))
    return rearranged(piece->grad, piece->view, view);
  join(pieces);
  if (to_write) pieces[0].written.value()[view];
  return pieces[0].grad.with_layout(view.layout());
}

Tensor Adjoints::take(const Tensor& view) {
  Tensor grad = get(view);
  if (!grad.defined()) return grad;
  Pieces& pieces = pieces_[view.storage().get()];
  const auto is_taken = [&](const Piece& piece) {
    return same_elements(piece.view, view) || covers_storage(view);
  };
  if (std::erase_if(pieces, is_taken) > 0) return grad;
  Tensor copy = clone(grad);
  grad.assign(0);
  return copy;
}

}  // namespace snug::detail
