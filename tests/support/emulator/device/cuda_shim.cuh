// CUDA's keywords, built-in variables, vector types and synchronisation, for the host's compiler.
#pragma once

#include "cuda_math.cuh"
#include "runtime.h"

#define __global__ inline  // Only the kernel that is asked for is then compiled.
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((void)0)
#define __shared__ thread_local

using size_t = decltype(sizeof 0);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);
extern "C" int printf(const char*, ...);

#define SNUG_VECTORS(name, T)                                  \
  struct alignas(2 * sizeof(T)) name##2 {                      \
    T x, y;                                                    \
  };                                                           \
  struct name##3 {                                             \
    T x, y, z;                                                 \
  };                                                           \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { \
    T x, y, z, w;                                              \
  };                                                           \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SNUG_VECTORS(char, signed char)
SNUG_VECTORS(uchar, unsigned char)
SNUG_VECTORS(short, short)
SNUG_VECTORS(ushort, unsigned short)
SNUG_VECTORS(int, int)
SNUG_VECTORS(uint, unsigned)
SNUG_VECTORS(longlong, long long)
SNUG_VECTORS(ulonglong, unsigned long long)
SNUG_VECTORS(float, float)
SNUG_VECTORS(double, double)

namespace snug_emulator {

static Runtime* runtime;
static thread_local char shared_anchor;

inline int lane() { return int(runtime->thread % 32); }

template <class T>
T shuffle(unsigned mask, T value, int from) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = runtime->exchange(mask, bits)[from];
  if ((mask >> from & 1) == 0) bits = ~0ull;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// The lanes of `mask` whose values are `wanted`.
inline unsigned lanes_with(unsigned mask, unsigned long long value, unsigned long long wanted) {
  const unsigned long long* values = runtime->exchange(mask, value);
  unsigned lanes = 0;
  for (int i = 0; i < 32; ++i) lanes |= unsigned(values[i] == wanted) << i;
  return lanes & mask;
}

template <class T, class Combine>
T reduce(unsigned mask, T value, Combine combine) {
  const unsigned long long* values = runtime->exchange(mask, value);
  for (int i = 0; i < 32; ++i) {
    if (i != lane() && (mask >> i & 1)) value = combine(value, T(values[i]));
  }
  return value;
}

template <class T>
T swap(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

template <int... Index>
struct Indices {};
template <int Count, int... Index>
struct CountTo : CountTo<Count - 1, Count - 1, Index...> {};
template <int... Index>
struct CountTo<0, Index...> : Indices<Index...> {};

// The driver copies a parameter's bytes, however the host's copy is aligned.
template <class T>
T parameter(const void* bytes) {
  alignas(T) char copy[sizeof(T)];
  __builtin_memcpy(copy, bytes, sizeof copy);
  return *reinterpret_cast<T*>(copy);
}

template <class... Parameters, int... Index>
void call(void (*kernel)(Parameters...), void** arguments, Indices<Index...>) {
  kernel(parameter<Parameters>(arguments[Index])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, CountTo<sizeof...(Parameters)>{});
}

struct Location {
  const char* file;
  unsigned line;
};

inline void fail(const char* what, void* location) {
  runtime->fail(what, static_cast<Location*>(location)->file, static_cast<Location*>(location)->line);
}

// What -fsanitize=alignment,bounds calls.
void misaligned(void* location) asm("__ubsan_handle_type_mismatch_v1");
void misaligned(void* location) { fail("a misaligned access", location); }
void out_of_bounds(void* location) asm("__ubsan_handle_out_of_bounds");
void out_of_bounds(void* location) { fail("an index outside an array", location); }

}  // namespace snug_emulator

#define SNUG_EXPORT extern "C" __attribute__((visibility("default")))
#define SNUG_ENTRY_POINTS(kernel)                                                       \
  SNUG_EXPORT void snug_run_thread(snug_emulator::Runtime* runtime, void** arguments) { \
    snug_emulator::runtime = runtime;                                                   \
    snug_emulator::call(::kernel, arguments);                                           \
  }                                                                                     \
  SNUG_EXPORT void* snug_shared_anchor() { return &snug_emulator::shared_anchor; }

#define threadIdx (uint3{snug_emulator::runtime->thread, 0, 0})
#define blockIdx (uint3{snug_emulator::runtime->block, 0, 0})
#define blockDim (uint3{snug_emulator::runtime->threads, 1, 1})
#define gridDim (uint3{snug_emulator::runtime->blocks, 1, 1})
constexpr int warpSize = 32;

inline void __trap() { snug_emulator::runtime->fail("a trap", "", 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}

inline int __syncthreads_count(int vote) { return snug_emulator::runtime->barrier(vote != 0); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }
inline void __syncthreads() { __syncthreads_count(0); }
inline void __syncwarp(unsigned mask = ~0u) { snug_emulator::runtime->exchange(mask, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return snug_emulator::lanes_with(mask, vote != 0, 1);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
inline unsigned __match_any_sync(unsigned mask, unsigned long long value) {
  return snug_emulator::lanes_with(mask, value, value);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int width = 32) {
  return snug_emulator::shuffle(mask, value, (snug_emulator::lane() & -width) | (from & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = snug_emulator::lane();
  return snug_emulator::shuffle(mask, value, (lane ^ bits) <= (lane | (width - 1)) ? lane ^ bits : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = snug_emulator::lane();
  return snug_emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = snug_emulator::lane();
  return snug_emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

// Fibers are never interrupted, so plain code is atomic.
#define SNUG_COMBINING(Atomic, reduction, result)                                  \
  template <class T, class U>                                                      \
  T atomic##Atomic(T* address, U operand) {                                        \
    const T a = *address, b = T(operand);                                          \
    return snug_emulator::swap(address, T(result));                                \
  }                                                                                \
  template <class T>                                                               \
  T __reduce_##reduction##_sync(unsigned mask, T value) {                          \
    static_assert(__CUDA_ARCH__ >= 800 || sizeof(T) == 0);                         \
    return snug_emulator::reduce(mask, value, [](T a, T b) { return T(result); }); \
  }
SNUG_COMBINING(Add, add, a + b)
SNUG_COMBINING(Min, min, a < b ? a : b)
SNUG_COMBINING(Max, max, a > b ? a : b)
SNUG_COMBINING(And, and, a& b)
SNUG_COMBINING(Or, or, a | b)
SNUG_COMBINING(Xor, xor, a ^ b)

template <class T, class U>
T atomicSub(T* address, U operand) {
  return atomicAdd(address, -T(operand));
}
template <class T, class U>
T atomicExch(T* address, U value) {
  return snug_emulator::swap(address, T(value));
}
template <class T, class U, class V>
T atomicCAS(T* address, U expected, V value) {
  return snug_emulator::swap(address, *address == T(expected) ? T(value) : *address);
}
inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return snug_emulator::swap(address, *address >= limit ? 0 : *address + 1);
}

// Cache hints mean nothing here.
#define SNUG_LOAD(name)   \
  template <class T>      \
  T name(const T* from) { \
    return *from;         \
  }
#define SNUG_STORE(name)      \
  template <class T>          \
  void name(T* to, T value) { \
    *to = value;              \
  }
SNUG_LOAD(__ldg)
SNUG_LOAD(__ldca)
SNUG_LOAD(__ldcg)
SNUG_LOAD(__ldcs)
SNUG_LOAD(__ldcv)
SNUG_LOAD(__ldlu)
SNUG_STORE(__stcg)
SNUG_STORE(__stcs)
SNUG_STORE(__stwt)
