#pragma once

#include <snug/op.h>

namespace snug::indexing {

/// Orders the last axis of its input. Its i64 output may be shorter there, and then gets the first positions.
std::shared_ptr<const Op> argsort_op(bool descending);

}  // namespace snug::indexing
