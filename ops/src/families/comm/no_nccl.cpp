// Built in place of nccl/ where that library's header is missing.

#include "comm/transport.h"

namespace snug::comm {
namespace {

[[noreturn]] void refuse() {
  throw Error("World::join: ranks on GPUs need NCCL, and snug was built without it");
}

}  // namespace

std::string new_nccl_id(bool /*is_root*/) { refuse(); }

std::unique_ptr<Transport> nccl_transport(const Membership& /*member*/, Device /*gpu*/,
                                          const std::string& /*id*/, Seconds /*timeout*/) {
  refuse();
}

}  // namespace snug::comm
