#pragma once

#include "conv/problem.h"

namespace snug::reference {

/// Any pass, as a sum over taps of products between channels.
void convolve(const conv::Problem& host);

}  // namespace snug::reference
