#pragma once

#include <snug/step.h>

#include <string>
#include <vector>

#include "ir/ir.h"

// A step as the passes leave it.

namespace snug::test {

detail::Ir optimized(const detail::FlatStep& step, const std::vector<Tensor>& inputs);

/// The names of its nodes.
std::vector<std::string> kernels_of(const detail::FlatStep& step, const std::vector<Tensor>& inputs);

/// Runs those nodes one by one. Captures are not emulated, so this is how the emulator sees fused kernels.
detail::FlatStep fused(const detail::FlatStep& step, const std::vector<Tensor>& examples);

}  // namespace snug::test
