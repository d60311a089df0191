#pragma once

#include <string>

#include "comm/transport.h"

// Each of these throws Error if snug was built without NCCL, or the machine has none.

namespace snug::comm {

/// The bytes by which ranks find each other. Only the root's mean anything, and it must send them to the
/// rest.
std::string new_nccl_id(bool is_root);

std::unique_ptr<Transport> nccl_transport(const Membership& member, Device gpu, const std::string& id,
                                          Seconds timeout);

}  // namespace snug::comm
