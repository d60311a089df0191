// What an emulated kernel and its scheduler share. Kernels are compiled without any system header.
#pragma once

namespace snug_emulator {

struct Runtime {
  unsigned thread;
  unsigned block;
  unsigned threads;
  unsigned blocks;
  void* dynamic_shared;

  /// Waits for the block. Returns how many of its threads gave a true `vote`.
  int (*barrier)(bool vote);
  /// Waits for the lanes in `mask`, and returns the warp's values by lane. Those that have exited are dropped
  /// from `mask`, and their values are all ones.
  const unsigned long long* (*exchange)(unsigned& mask, unsigned long long value);
  /// Ends the launch with an exception, and does not return.
  void (*fail)(const char* what, const char* file, unsigned line);
};

}  // namespace snug_emulator
