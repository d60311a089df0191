#pragma once

#include <snug/op.h>

#include "gemm/settings.h"

namespace snug::reference {

/// What a GemmOp computes.
void matmul(const Operands& host, gemm::Activation activation);

}  // namespace snug::reference
