// Whether two views share a byte. Their first and last addresses are not enough to tell: the columns of one
// matrix interleave, and treating them as overlapping would cost copies and forbid fusion.

#include <snug/views.h>

#include <algorithm>
#include <functional>
#include <map>

#include "core/storage.h"

namespace snug {
namespace {

/// Decides whether `target` is a sum of multiples of some strides, each used up to a number of times.
class BoundedSum {
 public:
  void add(const Tensor& t) {
    const int64_t item = itemsize(t.dtype());
    for (int64_t axis = 0; axis < t.ndim(); ++axis)
      add(std::abs(t.strides()[axis]) * item, t.shape(axis) - 1);
    add(1, item - 1);
  }

  bool may_reach(int64_t target) { return search(uses_.begin(), target, total_); }

 private:
  using Uses = std::map<int64_t, int64_t, std::greater<>>;

  void add(int64_t stride, int64_t uses) {
    if (stride == 0 || uses == 0) return;
    uses_[stride] += uses;
    total_ += stride * uses;
  }

  bool search(Uses::const_iterator term, int64_t target, int64_t reach) {
    if (target < 0 || target > reach) return false;
    if (term == uses_.end() || --steps_left_ < 0) return true;
    const auto [stride, uses] = *term;
    const int64_t rest = reach - stride * uses;
    for (int64_t used = std::min(uses, target / stride); used >= 0 && target - used * stride <= rest;
         --used) {
      if (search(std::next(term), target - used * stride, rest)) return true;
    }
    return false;
  }

  Uses uses_;
  int64_t total_ = 0;
  int steps_left_ = 1000;  // The problem is NP-hard, but ordinary views take a handful of steps.
};

}  // namespace

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  int64_t apart = 0;
  if (a.storage() != b.storage()) {
    // A caller's memory may have been wrapped twice.
    const Storage &first = *a.storage(), &second = *b.storage();
    if (first.buffer() == nullptr || second.buffer() == nullptr || first.device() != second.device())
      return false;
    apart = reinterpret_cast<intptr_t>(second.data()) - reinterpret_cast<intptr_t>(first.data());
    if (apart >= first.bytes() || -apart >= second.bytes()) return false;
  }
  // A byte is in both if some steps up from the start of `a` meet some steps down from the end of `b`.
  BoundedSum steps;
  steps.add(a);
  steps.add(b);
  return steps.may_reach(apart + (b.layout().highest() + 1) * itemsize(b.dtype()) - 1 -
                         a.layout().lowest() * itemsize(a.dtype()));
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.dtype() == b.dtype() && a.layout() == b.layout();
}

}  // namespace snug
