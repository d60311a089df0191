#pragma once

#include <snug/pool.h>

#include <string>
#include <vector>

namespace bench {

/// Plans a step, and describes all that an H200 would run: each kernel's operands, its launches and, when it
/// first appears, its source. A refactoring leaves this text as it was. It needs no GPU, so an op that would
/// call a library shows its general kernel, if it has one.
std::string listing(const snug::PoolOptions& options, const snug::detail::FlatStep& step,
                    const std::vector<snug::StepInput>& inputs);

}  // namespace bench
