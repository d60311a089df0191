#pragma once

#include <snug/stream.h>
#include <snug/tensor.h>

#include <functional>
#include <optional>

// Memory that snug shares with other code, without a copy. See also Stream::wrap, <snug/dlpack.h>,
// <snug/eigen.h> and <snug/embed.h>.

namespace snug {

struct PointerOptions {
  /// In elements. Row-major if there are none.
  std::optional<Strides> strides;
  /// Called once, when no tensor or graph uses the memory any more and its queued work is done: dropping the
  /// last tensor waits for that. Without it nothing waits, and the caller must keep the memory until then.
  std::function<void()> release;
};

/// A tensor in the caller's memory, whose first element is at `data`. It is ready after the work that is now
/// on the current stream. The device's ledger does not count it; a pool does, as state or as an input.
///
/// Overlap with other tensors is found by address. Only views of one tensor are ordered with each other
/// across streams, so it is best to wrap a piece of memory once. A capture throws CaptureError if its step
/// writes to state that was wrapped in overlapping pieces, none of which holds the rest.
///
/// Throws Error if `data` is null, misaligned for its dtype or not memory of that GPU, and ShapeError for a
/// bad layout. `release` is then not called.
Tensor from_pointer(void* data, const Spec& spec, Device device, PointerOptions options = {}, CallSite = {});

/// Orders other code's use of `t.data()` on `stream`. Call it before queuing that work, so that the work
/// follows snug's on any stream; and again after, so that snug's later work, and reuse of the memory, follow
/// it.
void order_external_use(const Tensor& t, const Stream& stream);

}  // namespace snug
