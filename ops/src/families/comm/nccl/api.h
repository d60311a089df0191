#pragma once

#include <nccl.h>

#include <string>

namespace snug::comm {

// clang-format off
#define SNUG_NCCL_FUNCTIONS(X) \
  X(ncclAllGather)             \
  X(ncclAllReduce)             \
  X(ncclBroadcast)             \
  X(ncclCommAbort)             \
  X(ncclCommDestroy)           \
  X(ncclCommGetAsyncError)     \
  X(ncclCommInitRank)          \
  X(ncclGetErrorString)        \
  X(ncclGetLastError)          \
  X(ncclGetUniqueId)           \
  X(ncclReduceScatter)
// clang-format on

/// Looked up at run time, so that a program with one GPU needs no NCCL.
struct NcclFunctions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define SNUG_DECLARE(name) decltype(&::name) name = nullptr;
  SNUG_NCCL_FUNCTIONS(SNUG_DECLARE)
#undef SNUG_DECLARE
};

/// Throws Error if the library does not load.
const NcclFunctions& nccl();

/// What a status other than success means, with NCCL's own last warning.
std::string describe(ncclResult_t status);

}  // namespace snug::comm
