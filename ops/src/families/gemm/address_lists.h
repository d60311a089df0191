#pragma once

#include "gemm/problem.h"

// cuBLASLt walks one batch axis by strides. For more, a brief kernel lists the address of every matrix at the
// start of the workspace, and one call takes them all.

namespace snug::gemm {

int64_t address_list_bytes(const Problem& problem);
/// Where each operand's list is.
ByRole<void*> address_lists(const Problem& problem, void* workspace);
std::unique_ptr<Launch> prepare_address_lists(const Problem& problem, const Target& target);

}  // namespace snug::gemm
