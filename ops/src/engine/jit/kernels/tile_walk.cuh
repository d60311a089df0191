// How a block walks a tile of lines in the order of memory.
#pragma once

#include "jit/kernels/prelude.cuh"

struct PlaceInTile {
  u32 line, at;
};

// Where a thread's vector `i` starts. Vectors and neighbouring threads go along a line, or `Across` lines.
// Where it can, it gives a constant plus a term that is the same for each `i`, which the compiler then finds
// in the addresses too.
template <u32 Threads, u32 Lines, u32 Length, bool Across, u32 Vector = 1>
DEVICE PlaceInTile place_in_tile(u32 i, u32 thread) {
  constexpr u32 step = Threads * Vector, inner = Across ? Lines : Length;
  const u32 start = i * step, own = thread % Threads * Vector;
  constexpr bool separates = step % inner == 0 || inner % step == 0;
  const u32 slow = separates ? start / inner + own / inner : (start + own) / inner;
  const u32 fast = separates ? start % inner + own % inner : (start + own) % inner;
  return {Across ? fast : slow, Across ? slow : fast};
}
