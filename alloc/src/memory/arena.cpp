#include "memory/arena.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "memory/acquire.h"

namespace snug::detail {
namespace {

std::atomic<int64_t> reserved_bytes = 0;

/// A quarter of the 47 bits that a process has, or of what `ulimit -v` leaves it.
int64_t most_reserved_bytes() {
  constexpr rlim_t whole = rlim_t{1} << 47;
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0) limit.rlim_cur = whole;
  return static_cast<int64_t>(std::min(limit.rlim_cur, whole) / 4);
}

/// As many addresses as it could ever fill.
int64_t capacity_for(Device device, int64_t most_bytes) {
  const int64_t total =
      device.is_cuda() ? backend(device).usage().total : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return round_up(std::clamp<int64_t>(most_bytes, 1, total), backend(device).page_bytes());
}

}  // namespace

std::shared_ptr<std::byte> reserve_addresses(Device device, int64_t bytes) {
  if (bytes > most_reserved_bytes() - reserved_bytes) return nullptr;
  Backend& owner = backend(device);
  std::byte* start = nullptr;
  try {
    start = owner.reserve_range(bytes);
  } catch (const Error&) {
    return nullptr;
  }
  reserved_bytes += bytes;
  return {start, [&owner, bytes](std::byte* range) {
            owner.release_range(range, bytes);
            reserved_bytes -= bytes;
          }};
}

Arena::Arena(Device device, int64_t most_bytes)
    : device_(device),
      capacity_(capacity_for(device, most_bytes)),
      range_(reserve_addresses(device, capacity_)) {}

Arena::~Arena() { shrink(0); }

void Arena::replace_block(int64_t bytes) {
  // A buffer is freed on the default stream, which must follow all work on the arena.
  hazards_.wait(Stream::default_for(device_), true);
  shrink(0);
  block_.emplace(device_, bytes, "a pool's arena");
  size_ = block_->bytes();
  charged_ = size_;
  StreamUse use(Stream::current(device_));
  use.write(hazards_);
  use.write(block_->hazards());
  use.commit();
}

void Arena::grow(int64_t bytes) {
  if (bytes <= charged_) return;
  if (!range_) return replace_block(bytes);
  Backend& owner = backend(device_);
  const int64_t step = std::max<int64_t>(round_up(bytes, owner.page_bytes()) - size_, 0);
  const auto map = [&] {
    return step == 0 || (step <= capacity_ - size_ && owner.map(base() + size_, step));
  };
  const auto unmap = [&] {
    if (step > 0) owner.unmap(base() + size_, step);
  };
  steps_.reserve(steps_.size() + 1);
  steps_.push_back({acquire(device_, bytes - charged_, "a pool's arena", map, unmap), step});
  device_ledger(device_)->add_slack(step - steps_.back().charge.bytes());
  size_ += step;
  charged_ = bytes;
}

void Arena::shrink(int64_t bytes) noexcept {
  if (block_ && size_ - bytes >= allocation_alignment) {
    block_.reset();
    size_ = 0;
    charged_ = 0;
  }
  while (!steps_.empty() && size_ - steps_.back().mapped >= bytes) {
    const Step& step = steps_.back();
    size_ -= step.mapped;
    charged_ -= step.charge.bytes();
    device_ledger(device_)->add_slack(step.charge.bytes() - step.mapped);
    if (step.mapped > 0) backend(device_).unmap(base() + size_, step.mapped);
    steps_.pop_back();
  }
}

}  // namespace snug::detail
