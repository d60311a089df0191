#pragma once

#include "attention/problem.h"
#include "jit/module.h"

namespace snug::attend {

/// What a kernel writes. `repair` is both gradients, a head to a block.
enum class Role : uint8_t { out, d_queries, d_keys, repair };

/// Whether the wgmma kernels take the problem, on a card that has those.
bool suits_warpgroups(const Problem& problem);

/// Whether they beat cuDNN's, whose tiles are 128 by 128.
bool prefers_warpgroups(const Problem& problem);
/// How many blocks share the keys of the same queries, where those are too few to fill a card. It does not
/// depend on the GPU, so neither does the workspace.
int64_t splits_of(const Problem& problem);

/// The sizes that kernels/tiles.cuh describes.
struct Tiling {
  Tiling(const Problem& problem, Role role, const GpuInfo& gpu);

  bool on_warpgroups;
  int64_t owned = 64, step = 64, width = 0, slices = 1, resident = 1;
  jit::Grid grid;
};

/// How our own kernels are expected to do, on the card of the model of time, with `flops` of useful work.
KernelEstimate tiled_estimate(const Problem& problem, double flops);

}  // namespace snug::attend
