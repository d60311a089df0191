#include "comm/transport.h"

namespace snug::comm {

RankError lost_rank(const Membership& member, std::string_view cause) {
  return RankError(
      fmt::format("rank {} of {} lost contact with another rank: {}. This world cannot be used again; start "
                  "the job anew from its last checkpoint",
                  member.rank, member.size, cause));
}

RankError lost_rank(const Membership& member, Seconds timeout) {
  return lost_rank(member,
                   fmt::format("no answer came within {:g} s (WorldOptions::timeout_seconds), so that "
                               "rank has died, hangs, or calls other collectives",
                               timeout.count()));
}

}  // namespace snug::comm
