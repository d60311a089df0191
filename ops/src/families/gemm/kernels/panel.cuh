// What the products of tiled.cuh and small.cuh share: panels of an operand, and the epilogue.
#pragma once

#include "jit/kernels/activations.cuh"

constexpr int side = 16;
constexpr int threads = side * side;
// The terms of the sum in one panel: a whole 32-byte sector, even of an i8 operand.
constexpr int depth = 32;

enum class Activation { none, relu, gelu_tanh };

// An operand's element type and strides. Each also has `start(batch)`, the offset of one of its matrices.
template <class T, i64 StrideM, i64 StrideN, i64 StrideK>
struct Operand {
  using Element = T;
  static constexpr i64 along_m = StrideM, along_n = StrideN, along_k = StrideK;
};
struct Absent {};

// `Width` lines of an operand (rows of the left, or columns of the right), `Depth` terms at a time.
template <class Sum, class Matrix, int Width, i64 Lines, i64 K, int Depth = depth>
struct Panel {
  using Element = typename Matrix::Element;
  static constexpr i64 line_stride = Matrix::along_m + Matrix::along_n;  // It has only one of the two.
  static constexpr i64 k_stride = Matrix::along_k;
  static constexpr bool lines_are_nearer =
      (line_stride < 0 ? -line_stride : line_stride) < (k_stride < 0 ? -k_stride : k_stride);

  static constexpr int fetches = Width * Depth / threads;
  // The lines that one thread multiplies come in groups, each of which is one read of shared memory.
  static constexpr int owned = Width / side;
  static constexpr int group = owned < 4 ? owned : 4;

  // The padding spreads a line's terms over the banks, and keeps groups aligned.
  struct alignas(16) Shared {
    Sum at[Depth][Width + group];
  };

  const Element* matrix;
  i64 first_line;
  Element fetched[fetches];

  // Neighbouring threads fetch along the shorter stride.
  static DEVICE int line_of(int fetch) {
    const int i = fetch * threads + threadIdx.x;
    return lines_are_nearer ? i % Width : i / Depth;
  }
  static DEVICE int k_of(int fetch) {
    const int i = fetch * threads + threadIdx.x;
    return lines_are_nearer ? i / Width : i % Depth;
  }
  static DEVICE int owned_line(int owner, int i) { return (i / group * side + owner) * group + i % group; }

  DEVICE void fetch(i64 first_k) {
    UNROLL for (int i = 0; i < fetches; ++i) {
      const i64 line = first_line + line_of(i), k = first_k + k_of(i);
      const bool inside = (Lines % Width == 0 || line < Lines) && (K % Depth == 0 || k < K);
      fetched[i] = inside ? matrix[line * line_stride + k * k_stride] : Element{};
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

template <class Matrix>
DEVICE i64 offset_in(u64 batch, i64 row, i64 column) {
  return Matrix::start(batch) + row * Matrix::along_m + column * Matrix::along_n;
}

template <class Matrix, class Sum>
DEVICE Sum plus_addend(Sum sum, const void* addend, u64 batch, i64 row, i64 column) {
  if constexpr (same_type<Matrix, Absent>) {
    return sum;
  } else {
    using Element = typename Matrix::Element;
    return sum + cast<Sum>(static_cast<const Element*>(addend)[offset_in<Matrix>(batch, row, column)]);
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

// Applies the epilogue to one element's sum, and stores it.
template <class P>
DEVICE void finish(typename P::Sum sum, void* result, const void* bias, const void* residual, u64 batch,
                   i64 row, i64 column) {
  using Out = typename P::Result::Element;
  sum = plus_addend<typename P::Bias>(sum, bias, batch, row, column);
  sum = plus_addend<typename P::Residual>(sum, residual, batch, row, column);
  static_cast<Out*>(result)[offset_in<typename P::Result>(batch, row, column)] =
      cast<Out>(activate<P::activation>(sum));
}
