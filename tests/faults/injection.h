#pragma once

#include <snug/snug.h>

#include <atomic>

#include "support/fixtures.h"

// This program defines `operator new`, some system calls and the CUDA functions that snug uses, so the
// dynamic linker sends the library's calls here. Each is counted, and passed on unless its turn to fail has
// come.

namespace snug::test {

/// A kind of call.
struct Fault {
  /// Whether this call is the one that fails.
  bool strikes() { return countdown.load() > 0 && countdown.fetch_sub(1) == 1; }

  std::atomic<int64_t> countdown = 0;
  /// What calls of this kind have acquired and not given back.
  std::atomic<int64_t> held = 0;
};

inline constinit Fault heap_fault, disk_fault, cuda_fault;

/// Has snug forget the tensors that are gone. It keeps a note of each for its errors, and drops those in
/// batches.
void forget_dead_tensors();

/// Calls `action` with its first call failing, then its second, and so on until it makes no more, and calls
/// `after` each time with what it threw, if anything. Returns the number of calls.
int64_t fail_each_in_turn(Fault& fault, const std::function<void()>& action,
                          const std::function<void(const std::exception_ptr&)>& after);

/// A step with a product, a transform, a reduction, a gradient and state.
class SmallStep {
 public:
  Tensor operator()(const Tensor& x) const;
  Graph<> capture(Pool& pool) const { return pool.capture(*this, input_); }

  /// Whether a replay gives what an eager call did, and counts itself once.
  testing::AssertionResult replays(const Graph<>& graph) const;
  const Tensor& input() const { return input_; }

 private:
  Tensor weight_ = sample({16, 8}).to(default_device());
  Tensor input_ = sample({4, 16}).to(default_device());
  Tensor calls_ = zeros({}, i64);
  Tensor expected_ = (*this)(input_);
};

}  // namespace snug::test
