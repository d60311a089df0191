#pragma once

#include <string>

#include "comm/transport.h"

namespace snug::comm {

/// Where rank 0 listens for the others.
struct MeetingPlace {
  std::string host;
  int port;
};

/// Returns rank 0's `bytes` on every rank, over TCP. The others give as many bytes, whose values do not
/// matter, and may come before it does. Throws RankError if not all have come within the timeout.
std::string share_from_root(const Membership& member, const MeetingPlace& place, std::string bytes,
                            Seconds timeout);

}  // namespace snug::comm
