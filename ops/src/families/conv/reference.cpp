#include "conv/reference.h"

#include <snug/views.h>

#include "reference/matrix.h"

namespace snug::reference {
namespace {

using conv::Pass;
using conv::Problem;

/// The positions of x and y that one tap ties together.
struct Tap {
  /// Along one axis: the first position in each, and how many there are.
  struct Run {
    int64_t in_x = 0, in_y = 0, count = 0;
  };

  Tap(const Problem& p, int64_t index)
      : down(run_of(p, 0, index / p.w.shape(3))), across(run_of(p, 1, index % p.w.shape(3))) {}

  static Run run_of(const Problem& p, int axis, int64_t tap) {
    const conv::Window& window = p.windows[axis];
    Run run;
    int64_t in_x = tap * window.dilation - window.padding_before;
    for (int64_t in_y = 0; in_y < p.y.shape(2 + axis); ++in_y) {
      if (in_y > 0) in_x += window.stride;
      if (in_x < 0 || in_x >= p.x.shape(2 + axis)) continue;
      if (run.count++ == 0) run = {in_x, in_y, 1};
    }
    return run;
  }

  /// Calls `visit(position in x, position in y)`, each row-major within an image.
  template <class Visit>
  void for_each_pair(const Problem& p, Visit visit) const {
    for (int64_t i = 0; i < down.count; ++i) {
      const int64_t x_start = (down.in_x + i * p.windows[0].stride) * p.x.shape(3) + across.in_x;
      const int64_t y_start = (down.in_y + i) * p.y.shape(3) + across.in_y;
      for (int64_t j = 0; j < across.count; ++j) visit(x_start + j * p.windows[1].stride, y_start + j);
    }
  }

  Run down, across;
};

/// An operand as a matrix, or zeros if it is the result.
Matrix start_from(const Tensor& t, bool is_result) {
  return is_result ? Matrix(Matrix::Zero(t.shape(0), t.size() / t.shape(0))) : load_matrix(t);
}

/// Adds to one of x (channels, positions), w (outputs, channels * taps) and y (outputs, positions).
void add_image(const Problem& p, const std::vector<Tap>& taps, Matrix& x, Matrix& w, Matrix& y) {
  for (int64_t index = 0; index < std::ssize(taps); ++index) {
    Eigen::Map<Matrix, 0, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>> weights(
        w.data() + index, w.rows(), x.rows(), {w.cols(), std::ssize(taps)});
    // A channel at a time, which is the order of memory.
    const auto for_each_pair = [&](auto visit) {
      for (int64_t c = 0; c < x.rows(); ++c)
        taps[index].for_each_pair(p, [&](int64_t in_x, int64_t in_y) { visit(c, in_x, in_y); });
    };
    if (p.pass == Pass::x) {
      const Matrix spread = product(weights.transpose(), y);
      for_each_pair([&](int64_t c, int64_t in_x, int64_t in_y) { x(c, in_x) += spread(c, in_y); });
      continue;
    }
    Matrix seen = Matrix::Zero(x.rows(), y.cols());
    for_each_pair([&](int64_t c, int64_t in_x, int64_t in_y) { seen(c, in_y) = x(c, in_x); });
    if (p.pass == Pass::y) {
      y += product(weights, seen);
    } else {
      weights += product(y, seen.transpose());
    }
  }
}

}  // namespace

void convolve(const Problem& host) {
  std::vector<Tap> taps;
  for (int64_t index = 0; index < host.taps(); ++index) taps.emplace_back(host, index);
  const std::vector<Tensor> xs = chunk(host.x, host.groups(), 1);
  const std::vector<Tensor> ws = chunk(host.w, host.groups(), 0);
  const std::vector<Tensor> ys = chunk(host.y, host.groups(), 1);

  for (int64_t group = 0; group < host.groups(); ++group) {
    Matrix w = start_from(ws[group], host.pass == Pass::w);
    for (int64_t image = 0; image < host.x.shape(0); ++image) {
      const Tensor x_image = select(xs[group], 0, image);
      const Tensor y_image = select(ys[group], 0, image);
      Matrix x = start_from(x_image, host.pass == Pass::x);
      Matrix y = start_from(y_image, host.pass == Pass::y);
      add_image(host, taps, x, w, y);
      if (host.pass == Pass::x) store_matrix(x_image, x);
      if (host.pass == Pass::y) store_matrix(y_image, y);
    }
    if (host.pass == Pass::w) store_matrix(ws[group], w);
  }
}

}  // namespace snug::reference
