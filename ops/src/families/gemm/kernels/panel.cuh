// What the products of tiled.cuh, small.cuh and tiny.cuh share: panels of an operand, and the epilogue. Their
// `P` has the type of each operand's elements, that of the sums, the activation and the tile.
#pragma once

#include "gemm/kernels/axes.cuh"
#include "jit/kernels/activations.cuh"

constexpr int side = 16;
constexpr int threads = side * side;
// The terms of the sum in one panel: a whole 32-byte sector, even of an i8 operand.
constexpr int depth = 32;

enum class Activation { none, relu, gelu_tanh };

struct Absent {};

// `Width` lines of an operand (rows of the left, or columns of the right), `Depth` terms at a time.
template <class Sum, class Element, int Width, bool LinesAreNearer, int Depth = depth>
struct Panel {
  static constexpr int fetches = Width * Depth / threads;
  // The lines that one thread multiplies come in groups, each of which is one read of shared memory.
  static constexpr int owned = Width / side;
  static constexpr int group = owned < 4 ? owned : 4;

  // The padding spreads a line's terms over the banks, and keeps groups aligned.
  struct alignas(16) Shared {
    Sum at[Depth][Width + group];
  };

  // The first line, and how many lines and terms the operand has from there on.
  const Element* matrix;
  i64 line_stride, k_stride, lines, terms;
  Element fetched[fetches];

  DEVICE Panel(const void* operand, i64 start, Role role, const Axis& along, const Axis& k, i64 first_line)
      : matrix(static_cast<const Element*>(operand) + start + first_line * along.stride[role]),
        line_stride(along.stride[role]),
        k_stride(k.stride[role]),
        lines(along.size - first_line),
        terms(k.size) {}

  // Neighbouring threads fetch along the shorter stride.
  static DEVICE int line_of(int fetch) {
    const int i = fetch * threads + threadIdx.x;
    return LinesAreNearer ? i % Width : i / Depth;
  }
  static DEVICE int k_of(int fetch) {
    const int i = fetch * threads + threadIdx.x;
    return LinesAreNearer ? i / Width : i % Depth;
  }
  static DEVICE int owned_line(int owner, int i) { return (i / group * side + owner) * group + i % group; }

  DEVICE void fetch(i64 first_k) {
    // A thread's fetches are evenly spaced along one axis.
    constexpr int line_step = LinesAreNearer ? 0 : threads / Depth,
                  k_step = LinesAreNearer ? threads / Width : 0;
    const int lines_left = min(lines, i64(Width)) - line_of(0),
              terms_left = min(terms - first_k, i64(Depth)) - k_of(0);
    const Element* from = matrix + line_of(0) * line_stride + (first_k + k_of(0)) * k_stride;
    UNROLL for (int i = 0; i < fetches; ++i, from += line_step * line_stride + k_step * k_stride) {
      const bool inside = i * line_step < lines_left && i * k_step < terms_left;
      fetched[i] = inside ? *from : Element{};
    }
  }

  DEVICE void publish(Shared& shared) const {
    UNROLL for (int i = 0; i < fetches; ++i) shared.at[k_of(i)][line_of(i)] = cast<Sum>(fetched[i]);
  }

  static DEVICE Vec<Sum, owned> read(const Shared& shared, int k, int owner) {
    Vec<Vec<Sum, group>, owned / group> groups;
    UNROLL for (int i = 0; i < owned / group; ++i) {
      groups[i] = load<group>(&shared.at[k][owned_line(owner, i * group)]);
    }
    return bit_cast<Vec<Sum, owned>>(groups);
  }
};

// One element of the result, or of an addend.
struct Place {
  const Axes& axes;
  const ByRole<i64>& starts;
  i64 row, column;

  template <class Element>
  DEVICE Element* in(const ByRole<void*>& operands, Role role) const {
    return static_cast<Element*>(operands[role]) + starts[role] + row * axes.m().stride[role] +
           column * axes.n().stride[role];
  }
};

template <class Element, class Sum>
DEVICE Sum plus_addend(Sum sum, const ByRole<void*>& operands, Role role, const Place& place) {
  if constexpr (same_type<Element, Absent>) {
    return sum;
  } else {
    return sum + cast<Sum>(*place.in<Element>(operands, role));
  }
}

template <Activation Kind, class Sum>
DEVICE Sum activate(Sum x) {
  if constexpr (Kind == Activation::relu) {
    return x < 0 ? 0 : x;
  } else if constexpr (Kind == Activation::gelu_tanh) {
    return gelu_by_tanh(x);
  } else {
    return x;
  }
}

// The element of the result that has this sum.
template <class P>
DEVICE typename P::Result finished(typename P::Sum sum, const ByRole<void*>& operands, const Place& place) {
  sum = plus_addend<typename P::Bias>(sum, operands, bias, place);
  sum = plus_addend<typename P::Residual>(sum, operands, residual, place);
  return cast<typename P::Result>(activate<P::activation>(sum));
}

template <class P>
DEVICE void finish(typename P::Sum sum, const ByRole<void*>& operands, const Place& place) {
  *place.in<typename P::Result>(operands, result) = finished<P>(sum, operands, place);
}
