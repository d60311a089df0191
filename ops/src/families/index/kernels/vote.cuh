// The PTX behind the radix sort. The tests' host emulator replaces this file.
#pragma once

#include "jit/kernels/prelude.cuh"

// The lanes whose `value` agrees with this lane's in `bit`, a mask. From C++ it takes twice the instructions.
DEVICE u32 lanes_that_agree(u32 value, u32 bit) {
  u32 lanes;
  asm volatile(
      "{ .reg .pred is_set;\n"
      "and.b32 %0, %1, %2;\n"
      "setp.ne.u32 is_set, %0, 0;\n"
      "vote.sync.ballot.b32 %0, is_set, 0xffffffff;\n"
      "@!is_set not.b32 %0, %0; }"
      : "=r"(lanes)
      : "r"(value), "r"(bit));
  return lanes;
}
