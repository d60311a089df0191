#include "images/image_stream.h"

#include <snug/error.h>

namespace example {

ImageStream::ImageStream(Maker make, int64_t first, int64_t end, int64_t threads, int64_t ahead)
    : make_(std::move(make)), position_(first), end_(end) {
  for (int64_t i = 0; i < ahead; ++i) order_one();
  for (int64_t i = 0; i < std::min(threads, ahead); ++i)
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

Image ImageStream::next() {
  if (is_done()) throw snug::Error("there is no further image");
  order_one();
  std::future<Image> image = std::move(ordered_.front());
  ordered_.pop_front();
  ++position_;
  return image.get();
}

void ImageStream::order_one() {
  const int64_t number = position_ + std::ssize(ordered_);
  if (number >= end_) return;
  const std::lock_guard lock(mutex_);
  ordered_.push_back(waiting_.emplace_back([this, number] { return make_(number); }).get_future());
  has_work_.notify_one();
}

void ImageStream::work(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!has_work_.wait(lock, stop, [&] { return !waiting_.empty(); })) return;
    std::packaged_task<Image()> task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace example
