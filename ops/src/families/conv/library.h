#pragma once

#include "conv/problem.h"

// Convolution by cuDNN.

namespace snug::conv {

/// What its engines may need whatever the shapes.
inline constexpr int64_t least_cudnn_workspace = 1_MiB;

/// Whether it is worth asking. Like a plan, this depends on neither the card nor the build.
bool suits_cudnn(const Problem& problem);
/// Whether cuDNN has engines for it that lose precision without a numerical note to say so. In version 9.14
/// the f32 gradient of weights is off by 100 roundings, and a 16-bit gradient with channels first by several.
bool has_inexact_engines(const Problem& problem);
/// Whether its precompiled engines for that problem take an epilogue.
bool has_fusing_engines(const Problem& problem);
/// What its faster engines may want, up to `limit`.
int64_t cudnn_workspace(const Problem& problem, int64_t limit);
/// Null if this build, or this card and workspace, leave it no engine that is exact enough. Tuning it times
/// the `alternatives`.
std::unique_ptr<Launch> prepare_cudnn(const Settings& settings, const loop::Fused& fused,
                                      const Target& target);
/// Every way to run it that tuning may choose.
std::vector<std::unique_ptr<Launch>> alternatives(const Settings& settings, const loop::Fused& fused,
                                                  const Target& target);

/// Whether all three operands have the same one of its two layouts, and if so whether channels are last.
std::optional<bool> shared_packing(const Problem& problem);
/// How many images it can take in one call, with its 32-bit offsets.
int64_t images_per_call(const Problem& problem);

}  // namespace snug::conv
