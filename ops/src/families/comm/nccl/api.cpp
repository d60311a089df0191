#include "comm/nccl/api.h"

#include <dlfcn.h>

#include <cstdlib>

#include "comm/transport.h"

namespace snug::comm {
namespace {

NcclFunctions load_nccl() {
  const auto require = [](void* found) {
    if (found != nullptr) return found;
    throw Error(
        fmt::format("World::join: ranks on GPUs need NCCL 2.13 or later, which did not load: {}", dlerror()));
  };
  // NCCL would register a graph's buffers with its peers, and a pool may map other memory at their addresses.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  // Connecting on first use would take memory after the plans were agreed, and block where nothing watches.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);

  void* library = require(dlopen("libnccl.so.2", RTLD_NOW));
  NcclFunctions functions;
#define SNUG_LOAD(name) \
  functions.name = reinterpret_cast<decltype(functions.name)>(require(dlsym(library, #name)));
  SNUG_NCCL_FUNCTIONS(SNUG_LOAD)
#undef SNUG_LOAD
  return functions;
}

}  // namespace

const NcclFunctions& nccl() {
  static const NcclFunctions functions = load_nccl();
  return functions;
}

std::string describe(ncclResult_t status) {
  const std::string_view warning = nccl().ncclGetLastError(nullptr);
  return fmt::format("NCCL says: {}{}{}", nccl().ncclGetErrorString(status), warning.empty() ? "" : "; ",
                     warning);
}

std::string new_nccl_id(bool is_root) {
  const NcclFunctions& library = nccl();
  ncclUniqueId id{};
  const ncclResult_t status = is_root ? library.ncclGetUniqueId(&id) : ncclSuccess;
  if (status != ncclSuccess) throw Error("World::join: " + describe(status));
  return {id.internal, sizeof id.internal};
}

}  // namespace snug::comm
