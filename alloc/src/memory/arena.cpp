#include "memory/arena.h"

#include "memory/acquire.h"

namespace snug::detail {
namespace {

// Addresses cost nothing, so reserve as many as the device could ever fill.
int64_t capacity_for(Device device) {
  const int64_t total = backend(device).usage().total;
  return round_up(total > 0 ? total : 256_GiB, backend(device).page_bytes());
}

}  // namespace

Arena::Arena(Device device)
    : device_(device), capacity_(capacity_for(device)), base_(backend(device).reserve_range(capacity_)) {}

Arena::~Arena() {
  shrink(0);
  backend(device_).release_range(base_, capacity_);
}

int64_t Arena::size_for(int64_t bytes) const {
  return std::max(size_, round_up(bytes, backend(device_).page_bytes()));
}

void Arena::grow(int64_t bytes) {
  if (bytes <= charged_) return;
  const int64_t step = size_for(bytes) - size_;
  Backend& owner = backend(device_);
  const auto map = [&] { return step == 0 || (step <= capacity_ - size_ && owner.map(base_ + size_, step)); };
  const auto unmap = [&] {
    if (step > 0) owner.unmap(base_ + size_, step);
  };
  steps_.reserve(steps_.size() + 1);
  steps_.push_back({acquire(device_, bytes - charged_, "a pool's arena", map, unmap), step});
  device_ledger(device_)->add_slack(step - steps_.back().charge.bytes());
  size_ += step;
  charged_ = bytes;
}

void Arena::shrink(int64_t bytes) noexcept {
  while (!steps_.empty() && size_ - steps_.back().mapped >= bytes) {
    const Step& step = steps_.back();
    size_ -= step.mapped;
    charged_ -= step.charge.bytes();
    device_ledger(device_)->add_slack(step.charge.bytes() - step.mapped);
    if (step.mapped > 0) backend(device_).unmap(base_ + size_, step.mapped);
    steps_.pop_back();
  }
}

}  // namespace snug::detail
