// The PTX of sm_90a behind pipelined.cuh. The tests' host emulator replaces this file.
#pragma once

#include "jit/kernels/prelude.cuh"

#define CLUSTER_OF(blocks) __cluster_dims__(blocks, 1, 1)

// A stack of matrices of 16-bit elements, as the copy engine (TMA) knows it.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The launch's dynamic shared memory. A swizzle repeats every 1,024 bytes of address.
template <class T>
DEVICE T* swizzled_shared() {
  extern __shared__ __align__(1024) u8 swizzled_bytes[];
  return reinterpret_cast<T*>(swizzled_bytes);
}

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// An mbarrier. A phase ends once all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
  u64 state;

  DEVICE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // At the same barrier of a block of this cluster.
  DEVICE void arrive_in(u32 block) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
        "r"(block)
        : "memory");
  }
  DEVICE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  // Until the phase of that parity has ended. The one before the first counts as odd.
  DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "@!ended bra AGAIN; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// A barrier of the whole cluster, after which its blocks and the copy engine see every `Barrier::init`.
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::
                   : "memory");
}

// Starts to copy a box, with zeros beyond the matrix, into rows whose 16-byte words are swizzled. With rows
// of 128 bytes, word i of row r is at i ^ r % 8. With several `Blocks`, it does so in each of the cluster's.
// The coordinates are taken as signed.
template <int Blocks>
DEVICE void start_box(void* to, const TensorMap& map, u32 inner, u32 outer, u32 batch, Barrier& done) {
  if constexpr (Blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
        "l"(&map), "r"(inner), "r"(outer), "r"(batch), "r"(shared_address(&done))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
        "l"(&map), "r"(inner), "r"(outer), "r"(batch), "r"(shared_address(&done)), "h"(u16((1 << Blocks) - 1))
        : "memory");
  }
}

// True in one lane of a warp that calls it together.
DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Gives each thread of this warpgroup `Count` registers, where it had `Before`.
template <int Count, int Before>
DEVICE void set_registers() {
  if constexpr (Count > Before) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  if constexpr (Count < Before) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

// clang-format off
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define LOW_SUMS \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
  "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, " \
  "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, " \
  "%62, %63 "
#define HIGH_SUMS \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, " \
  "%84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, " \
  "%103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, " \
  "%119, %120, %121, %122, %123, %124, %125, %126, %127 "
#define PRODUCT(type, width, registers, b) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0;" \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." #type "." #type " {" registers "}, " \
               "%128, %129, adds, 1, 1, %131, %132; }" \
               : SUMS_64(0), SUMS_64(64) \
               : "l"(a), "l"(b), "r"(int(adds || step > 0)), "n"(int(!LeftAlongK)), "n"(int(!RightAlongK)))
#define PRODUCTS(type) \
  if constexpr (same_type<T, type> && !InHalves) PRODUCT(type, 256, LOW_SUMS "," HIGH_SUMS, b); \
  if constexpr (same_type<T, type> && InHalves) PRODUCT(type, 128, LOW_SUMS, b); \
  if constexpr (same_type<T, type> && InHalves) PRODUCT(type, 128, HIGH_SUMS, b + 1024)
// clang-format on

// The warpgroup starts the product of a box of 64 rows and four boxes of 64 columns, over 64 terms. A box is
// `AlongK` if its rows in shared memory run along the terms. Element 4 * j + i of a thread's sums is at row
// 16 * warp + lane / 4 + 8 * (i / 2), and column 8 * j + 2 * (lane % 4) + i % 2.
template <class T, bool LeftAlongK, bool RightAlongK, bool InHalves>
DEVICE void start_box_product(f32 (&sums)[128], const void* left, const void* right, bool adds) {
  // In units of 16 bytes: the address, the distance between boxes, and that between groups of 8 rows.
  const auto describe = [](const void* box) {
    return u64(shared_address(box) >> 4 & 0x3fff | 512 << 16) | u64(64) << 32 | u64(1) << 62;
  };
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int step = 0; step < 4; ++step) {
    const u64 a = describe(left) + step * (LeftAlongK ? 2 : 128);
    const u64 b = describe(right) + step * (RightAlongK ? 2 : 128);
    PRODUCTS(f16);
    PRODUCTS(bf16);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all of the warpgroup's products but the `Newest`.
template <int Newest>
DEVICE void await_box_products(f32 (&sums)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Newest) : "memory");
  // Or the compiler could read them before the wait.
  if constexpr (Newest == 0) asm volatile("" : SUMS_64(0), SUMS_64(64)::"memory");
}

// The inverse of `load_matrices` in tensor_cores.cuh.
DEVICE void store_matrices(void* row, const Vec<u32, 4>& q) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(q[0]), "r"(q[1]), "r"(q[2]), "r"(q[3])
               : "memory");
}
