#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "images/image.h"

namespace example {

/// Makes images number `first`, `first + 1` and so on up to `end`, on several threads and ahead of their use.
/// They come out in order, so the number of threads changes nothing but the speed.
class ImageStream {
 public:
  using Maker = std::function<Image(int64_t number)>;

  /// It holds at most `ahead` images.
  ImageStream(Maker make, int64_t first, int64_t end, int64_t threads, int64_t ahead);

  /// The number of the next one.
  int64_t position() const { return position_; }
  bool is_done() const { return position_ >= end_; }
  /// Waits for it. Throws what its maker threw, and goes on with the one after it.
  Image next();

 private:
  void order_one();
  void work(const std::stop_token& stop);

  Maker make_;
  int64_t position_;
  int64_t end_;
  std::deque<std::future<Image>> ordered_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::packaged_task<Image()>> waiting_;
  /// Last, so that they stop first.
  std::vector<std::jthread> workers_;
};

}  // namespace example
