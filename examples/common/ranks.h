#pragma once

#include <snug/world.h>

namespace example {

/// Joins the ranks that a launcher started, and makes this one's device the default. Throws Error unless they
/// are `wanted` in number, or that is 0. If no launcher started the process and several are wanted, it turns
/// into `mpirun` of its own command line, `argv`.
snug::World join_ranks(int64_t wanted, char** argv);

}  // namespace example
