#pragma once

#include "attention/cached_problem.h"

namespace snug::reference {

void cached_attention(const attend::CachedProblem& host);

}  // namespace snug::reference
