// What the kernels that write to a cache share. The host defines T, rotates, key_size, value_size and
// fault_id.
#pragma once

#include "attention/matrix.cuh"

using snug::attend::CacheArguments;
using W = Wide<T>;

// The row of a sequence's first new token, or -1 if they do not all fit.
DEVICE i64 checked_position(const CacheArguments& a, i64 batch) {
  const i64 first = Matrix<i64>(a.position, batch, 0)(0);
  const i64 farthest = u64(first) < u64(a.capacity) ? first + a.tokens - 1 : first;
  auto* fault = threadIdx.x % 32 == 0 ? static_cast<IndexFault*>(a.fault) : nullptr;
  return checked_index<false>(farthest, a.capacity, fault_id, fault) < 0 ? -1 : first;
}

// An element of a new query or key. It is read apart from being turned, so that the reads need not wait for
// the position.
class Unrotated {
 public:
  Unrotated() = default;
  DEVICE Unrotated(const CacheArguments& a, const Matrix<T>& head, i64 token, int column)
      : own_(head(token, column)) {
    if constexpr (rotates) {
      constexpr int half = key_size / 2;
      partner_ = widen(head(token, (column + half) % key_size)) * (column < half ? -1 : 1);
      frequency_ = Matrix<W>(a.frequencies, 0, 0)(0, column % half);
    }
  }

  DEVICE T at(i64 position) const {
    if constexpr (!rotates) return own_;
    W sine, cosine;
    sincos(W(position) * frequency_, &sine, &cosine);
    return cast<T>(widen(own_) * cosine + partner_ * sine);
  }

 private:
  T own_{};
  W partner_ = 0, frequency_ = 0;
};
