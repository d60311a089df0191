// How the sorted runs of each line lie in memory between two passes. The host includes it too.
#pragma once

namespace snug::indexing {

struct Runs {
  long long count;     // In a line.
  long long size;      // Of each but the last.
  long long per_line;  // The entries of them all.
};

}  // namespace snug::indexing
