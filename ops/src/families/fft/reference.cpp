#include "fft/reference.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <map>
#include <numbers>
#include <unsupported/Eigen/FFT>

#include "core/host_convert.h"
#include "core/host_memory.h"

namespace snug::reference {
namespace {

using Complex = std::complex<double>;
using Values = std::vector<Complex>;

/// Calls `visit` with each index of `shape`, in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Shape index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

Shape leading(const Shape& shape, int64_t rank) { return {shape.begin(), shape.end() - rank}; }
Shape trailing(const Shape& shape, int64_t rank) { return {shape.end() - rank, shape.end()}; }

int64_t power_of_two_from(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

/// Unscaled forward transforms of any length.
class LineTransformer {
 public:
  Values operator()(const Values& line) {
    if (line.size() == 1) return line;
    return has_large_factor(std::ssize(line)) ? by_chirp(line) : by_eigen(line);
  }

 private:
  /// Eigen takes time in proportion to the length's largest prime factor.
  static bool has_large_factor(int64_t n) {
    for (int64_t factor = 2; factor < 32; ++factor) {
      while (n % factor == 0) n /= factor;
    }
    return n > 1;
  }

  Values by_eigen(const Values& line) {
    if (line.size() > INT32_MAX) throw ShapeError("fft: on the CPU, an axis must be shorter than 2^31");
    Values result(line.size());
    eigen_.fwd(result.data(), line.data(), std::ssize(line));
    return result;
  }

  /// Bluestein's algorithm: as 2 j k = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp.
  Values by_chirp(const Values& line) {
    const int64_t n = std::ssize(line);
    const int64_t size = power_of_two_from(2 * n);
    auto& [chirp, spectrum] = chirps_[n];
    if (chirp.empty()) {
      Values wrapped(size);
      for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j++ + 1) % (2 * n)) {
        chirp.push_back(
            std::polar(1.0, -std::numbers::pi * static_cast<double>(square) / static_cast<double>(n)));
        wrapped[j] = wrapped[(size - j) % size] = std::conj(chirp[j]) / static_cast<double>(size);
      }
      spectrum = by_eigen(wrapped);
    }
    Values work(size);
    for (int64_t j = 0; j < n; ++j) work[j] = line[j] * chirp[j];
    work = by_eigen(work);
    for (int64_t k = 0; k < size; ++k) work[k] = std::conj(work[k] * spectrum[k]);
    work = by_eigen(work);
    work.resize(n);
    for (int64_t k = 0; k < n; ++k) work[k] = std::conj(work[k]) * chirp[k];
    return work;
  }

  Eigen::FFT<double> eigen_;
  std::map<int64_t, std::pair<Values, Values>> chirps_;
};

/// A dense, periodic array of complex numbers: one row of an operand, padded with zeros.
class Grid {
 public:
  explicit Grid(const Shape& sizes) : layout_(Layout::contiguous(sizes)) {
    // A transform also has a line, its result and Eigen's table.
    detail::require_host_memory(checked_add(element_count(sizes), checked_mul(3, std::ranges::max(sizes))),
                                sizeof(Complex), "fft");
    values_.resize(element_count(sizes));
  }

  Values& values() { return values_; }

  /// Takes the first `extent` elements of the row of `t` at `row`, where an axis of size 1 broadcasts.
  Grid& load(const Tensor& t, const Shape& row, const Shape& extent) {
    std::fill(values_.begin(), values_.end(), 0);
    for_each_index(leading(extent, 1), [&](const Shape& line) {
      detail::load_elements(address(t, row, line), t.dtype(), t.strides().back(), extent.back(),
                            &values_[line_start(line, Shape(extent.size()))]);
    });
    return *this;
  }

  /// Fills the row of `t` with the elements from `origin` on, times `scale`.
  void store(const Tensor& t, const Shape& row, const Shape& origin, double scale) const {
    const int64_t size = layout_.shape.back();
    Values out(t.shape(-1));
    for_each_index(leading(trailing(t.shape(), layout_.rank()), 1), [&](const Shape& line) {
      const Complex* from = &values_[line_start(line, origin)];
      for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = from[(i + origin.back() + size) % size] * scale;
      detail::store_elements(out.data(), std::ssize(out), address(t, row, line), t.dtype(),
                             t.strides().back());
    });
  }

  /// Along the axes from `first` up to, but without, `last`. It is not scaled.
  Grid& transform(LineTransformer& forward, bool inverse, int64_t first, int64_t last) {
    const auto turned = [&](Complex z) { return inverse ? std::conj(z) : z; };
    for (int64_t axis = first; axis < last; ++axis) {
      const int64_t size = layout_.shape[axis];
      const int64_t stride = element_count(trailing(layout_.shape, layout_.rank() - axis - 1));
      Values line(size);
      for (int64_t number = 0; number < std::ssize(values_) / size; ++number) {
        Complex* start = &values_[number / stride * stride * size + number % stride];
        for (int64_t i = 0; i < size; ++i) line[i] = turned(start[i * stride]);
        line = forward(line);
        for (int64_t i = 0; i < size; ++i) start[i * stride] = turned(line[i]);
      }
    }
    return *this;
  }

  /// Gives each line the negative frequencies that a real signal has.
  void mirror_lines() {
    const int64_t size = layout_.shape.back();
    for (int64_t start = 0; start < std::ssize(values_); start += size) {
      for (int64_t k = size / 2 + 1; k < size; ++k) values_[start + k] = std::conj(values_[start + size - k]);
    }
  }

 private:
  static void* address(const Tensor& t, const Shape& row, const Shape& line) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < row.size() + line.size(); ++axis) {
      const int64_t index = axis < row.size() ? row[axis] : line[axis - row.size()];
      if (t.shape()[axis] != 1) offset += index * t.strides()[axis];
    }
    return static_cast<std::byte*>(t.data()) + offset * itemsize(t.dtype());
  }

  int64_t line_start(const Shape& line, const Shape& origin) const {
    int64_t start = 0;
    for (size_t axis = 0; axis < line.size(); ++axis) {
      start +=
          (line[axis] + origin[axis] + layout_.shape[axis]) % layout_.shape[axis] * layout_.strides[axis];
    }
    return start;
  }

  Layout layout_;
  Values values_;
};

}  // namespace

void transform(const fourier::Transform& transform, const Tensor& input, const Tensor& output) {
  using fourier::Kind;
  const int64_t rank = transform.rank();
  const bool inverse = transform.kind == Kind::inverse || transform.kind == Kind::real_inverse;
  Shape extent = transform.input_sizes();
  for (int64_t axis = 0; axis < rank; ++axis) extent[axis] = std::min(extent[axis], input.shape(axis - rank));

  LineTransformer lines;
  Grid grid(transform.sizes);
  for_each_index(leading(output.shape(), rank), [&](const Shape& row) {
    grid.load(input, row, extent).transform(lines, inverse, 0, rank - 1);
    if (transform.kind == Kind::real_inverse) grid.mirror_lines();
    grid.transform(lines, inverse, rank - 1, rank).store(output, row, Shape(rank), transform.scale);
  });
}

void convolve(const fourier::Convolution& convolution, const fourier::ConvOperands& operands) {
  const int64_t rank = convolution.rank();
  const Tensor& signal = operands.signal;
  const Tensor& kernel = operands.kernel;
  const Tensor& output = operands.output;

  // Room for the whole linear convolution, whatever part of it is kept.
  Shape sizes;
  Shape origin;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const fourier::Lengths lengths = operands.lengths(axis - rank);
    const int64_t offset = convolution.offsets[axis];
    const int64_t whole = std::max(lengths.signal + (convolution.correlates ? offset : 0), lengths.output) +
                          std::max(lengths.kernel, offset + 1) - 1;
    sizes.push_back(convolution.periodic ? lengths.signal : power_of_two_from(whole));
    origin.push_back(convolution.correlates ? -offset : offset);
  }
  Shape summed = broadcast_shapes(leading(signal.shape(), rank), leading(kernel.shape(), rank));
  for (size_t axis = 0; axis < summed.size(); ++axis) summed[axis] /= output.shape()[axis];

  LineTransformer lines;
  Grid x(sizes);
  Grid k(sizes);
  for_each_index(leading(output.shape(), rank), [&](const Shape& row) {
    Grid total(sizes);
    for_each_index(summed, [&](Shape term) {
      for (size_t axis = 0; axis < term.size(); ++axis) term[axis] += row[axis];
      x.load(signal, term, trailing(signal.shape(), rank)).transform(lines, false, 0, rank);
      k.load(kernel, term, trailing(kernel.shape(), rank)).transform(lines, false, 0, rank);
      for (size_t i = 0; i < total.values().size(); ++i) {
        total.values()[i] +=
            x.values()[i] * (convolution.correlates ? std::conj(k.values()[i]) : k.values()[i]);
      }
    });
    total.transform(lines, true, 0, rank)
        .store(output, row, origin, 1 / static_cast<double>(element_count(sizes)));
  });
}

void kernel_spectrum(const Tensor& kernel, int64_t split_rows, const Tensor& bins) {
  const int64_t size = bins.shape(-1);
  const int64_t half = size / 2;
  const int64_t row_length = half / split_rows;
  const auto frequency_of = [&](int64_t pair) {
    if (split_rows == 1) return pair;
    const int64_t block = pair / row_length;
    const int64_t mirror = block == 0 ? split_rows / 2 : split_rows - block;
    return (pair % 2 == 0 ? block : mirror) + pair % row_length / 2 * split_rows;
  };

  LineTransformer lines;
  Grid spectrum({size});
  Grid packed({size});
  for_each_index(leading(bins.shape(), 1), [&](const Shape& row) {
    const Values& all = spectrum.load(kernel, row, {kernel.shape(-1)}).transform(lines, false, 0, 1).values();
    for (int64_t pair = 0; pair < half / 2; ++pair) {
      const int64_t k = frequency_of(pair);
      const Complex low = k == 0 ? Complex(all[0].real(), all[half].real()) : all[k];
      const Complex high = all[k == 0 ? half / 2 : k + half];
      std::ranges::copy(std::array{low.real(), low.imag(), high.real(), high.imag()},
                        &packed.values()[4 * pair]);
    }
    packed.store(bins, row, {0}, 0.5 / static_cast<double>(size));
  });
}

}  // namespace snug::reference
