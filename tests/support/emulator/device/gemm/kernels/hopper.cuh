// The host's version of the kernels' file of this name. A cluster has one block. A product reads its boxes
// only when it is awaited, so that a stage that is released too early shows.
#pragma once

#include "jit/kernels/prelude.cuh"

#define CLUSTER_OF(blocks)

// As gemm::BoxSource has it.
struct alignas(64) TensorMap {
  const u16* data;
  i64 inner, outer, batches, outer_stride, batch_stride, box_inner, box_outer;
  u64 unused[8];
};

template <class T>
T* swizzled_shared() {
  return dynamic_shared<T>();
}

struct Barrier {
  u16 arrivals;
  u16 missing : 15;
  u16 phase : 1;
  i32 bytes;

  void init(u32 count) { *this = {u16(count), u16(count), 0, 0}; }
  void advance(int arrived, i32 announced) {
    missing -= arrived;
    bytes += announced;
    if (missing == 0 && bytes == 0) *this = {arrivals, arrivals, u16(!phase), 0};
  }
  void arrive() { advance(1, 0); }
  void arrive_in(u32 block) { block == 0 ? arrive() : __trap(); }
  void arrive_expecting(u32 count) { advance(1, count); }
  // The block's barrier is the scheduler's way to let other warps run.
  void wait(u32 parity) {
    for (int turns = 0; __any_sync(~0u, phase == parity); ++turns) {
      if (turns == 1 << 16) __trap();
      __syncthreads();
    }
  }
};

inline void publish_barriers() { __syncthreads(); }

inline int in_box(int row, int column) { return row * 64 + (column ^ row % 8 * 8); }

template <int Blocks>
void start_box(void* to, const TensorMap& map, i32 inner, i32 outer, u32 batch, Barrier& done) {
  static_assert(Blocks == 1);
  for (i64 row = 0; row < map.box_outer; ++row) {
    for (i64 column = 0; column < map.box_inner; ++column) {
      const i64 place = row * map.box_inner + column;
      const bool inside =
          u64(inner + column) < map.inner && u64(outer + row) < map.outer && batch < map.batches;
      static_cast<u16*>(to)[place ^ place / 64 * 8 % map.box_inner] =
          inside ? map.data[batch * map.batch_stride + (outer + row) * map.outer_stride + inner + column] : 0;
    }
  }
  done.advance(0, -2 * map.box_inner * map.box_outer);
}

inline bool is_elected() { return threadIdx.x % 32 == 0; }

template <int Count, int Before>
void set_registers() {}

struct PendingProducts {
  struct {
    void (*run)(f32* sums, const void* left, const void* right, bool adds);
    const void *left, *right;
    bool adds;
  } ring[2];
  u32 started, done;
};

inline PendingProducts& pending_products() {
  static PendingProducts of_threads[1024];
  return of_threads[threadIdx.x];
}

template <class T, bool LeftAlongK, bool RightAlongK>
void run_box_product(f32* sums, const void* left, const void* right, bool adds) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
  const auto terms = [](const void* boxes, bool along_k, int line) {
    Vec<f32, 64> all;
    for (int k = 0; k < 64; ++k) {
      const int offset = along_k ? in_box(line % 64, k) : in_box(k, line % 64);
      all[k] = widen(static_cast<const T*>(boxes)[line / 64 * 4096 + offset]);
    }
    return all;
  };
  const Vec<f32, 64> rows[2] = {terms(left, LeftAlongK, 16 * warp + lane / 4),
                                terms(left, LeftAlongK, 16 * warp + lane / 4 + 8)};
  for (int i = 0; i < 64; ++i) {
    const Vec<f32, 64> column = terms(right, RightAlongK, i / 2 * 8 + 2 * (lane % 4) + i % 2);
    for (int row = 0; row < 2; ++row) {
      f32& sum = sums[i / 2 * 4 + 2 * row + i % 2];
      if (!adds) sum = 0;
      for (int k = 0; k < 64; ++k) sum += rows[row].lane[k] * column.lane[k];
    }
  }
}

template <class T, bool LeftAlongK, bool RightAlongK, bool>
void start_box_product(f32 (&)[128], const void* left, const void* right, bool adds) {
  PendingProducts& own = pending_products();
  if (own.started - own.done == 2) __trap();
  own.ring[own.started++ % 2] = {run_box_product<T, LeftAlongK, RightAlongK>, left, right, adds};
}

template <int Newest>
void await_box_products(f32 (&sums)[128]) {
  for (PendingProducts& own = pending_products(); own.started - own.done > Newest; ++own.done) {
    const auto& product = own.ring[own.done % 2];
    product.run(sums, product.left, product.right, product.adds);
  }
  __syncwarp();
}

inline void store_matrices(void* row, const Vec<u32, 4>& q) {
  const int lane = threadIdx.x % 32;
  if (u64(row) % 16 != 0) __trap();
  for (int m = 0; m < 4; ++m)
    reinterpret_cast<u32*>(__shfl_sync(~0u, u64(row), 8 * m + lane / 4))[lane % 4] = q[m];
}
