#include "index/sorter.h"

#include <algorithm>

#include "index/sort_method.h"
#include "scratch.h"

namespace snug::indexing {
namespace {

/// A radix selection, and then a sort of what it kept, which is at the start of the workspace.
class SelectAndSort final : public SortMethod {
 public:
  SelectAndSort(const SortProblem& p, const SortSizes& s) : first_(p), second_(p) {
    first_.values = second_.in = detail::placeholder(s.out.shape(), p.in.dtype(), p.in.device());
    first_.positions = detail::placeholder(s.out.shape(), i64, p.in.device());
    second_.has_origins = true;
    values_offset_ = round_up(first_.positions.nbytes(), 256);
    scratch_offset_ = values_offset_ + round_up(first_.values.nbytes(), 256);
  }

  int64_t workspace() const override {
    return checked_add(scratch_offset_,
                       std::max(radix_selection(first_)->workspace(), sort_workspace(second_)));
  }

  KernelEstimate estimate() const override {
    KernelEstimate both = radix_selection(first_)->estimate();
    const KernelEstimate second = sort_estimate(second_);
    both.instructions += second.instructions;
    both.launches += second.launches;
    return both;
  }

  SortLaunch prepare(const SortProblem& /*problem*/, const Target& target) const override {
    return [select = radix_selection(first_)->prepare(first_, target), sort = prepare_sort(second_, target),
            values_offset = values_offset_,
            scratch_offset = scratch_offset_](const SortAddresses& at, void* workspace, NativeStream stream) {
      auto* const start = static_cast<std::byte*>(workspace);
      select({at.in, start + values_offset, start, at.fault}, start + scratch_offset, stream);
      sort({start + values_offset, at.values, at.positions, at.fault, start}, start + scratch_offset, stream);
    };
  }

 private:
  SortProblem first_, second_;
  int64_t values_offset_, scratch_offset_;
};

std::unique_ptr<SortMethod> method_for(const SortProblem& problem) {
  const SortSizes s(problem);
  // A warp sorts this many at a time.
  const int64_t capacity = std::max<int64_t>(detail::bit_ceil(s.kept), 32);
  if (capacity <= 512 && s.length > 4 * capacity) return warp_selection(problem);
  if (s.length <= 4096) return bitonic_sort(problem);
  if (s.key_bits > 8 && s.length >= 4 * s.kept) return std::make_unique<SelectAndSort>(problem, s);
  return radix_sort(problem);
}

}  // namespace

int64_t sort_workspace(const SortProblem& problem) { return method_for(problem)->workspace(); }

KernelEstimate sort_estimate(const SortProblem& problem) { return method_for(problem)->estimate(); }

SortLaunch prepare_sort(const SortProblem& problem, const Target& target) {
  return method_for(problem)->prepare(problem, target);
}

}  // namespace snug::indexing
