#pragma once

#include "attention/cached_problem.h"

namespace snug::attend {

int64_t cached_workspace(const CachedProblem& problem);
KernelEstimate cached_estimate(const CachedProblem& problem);
std::unique_ptr<Launch> prepare_cached(const CachedProblem& problem, const Target& target);

}  // namespace snug::attend
