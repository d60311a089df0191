#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace example {

/// Shows on stderr, if that is a terminal, how many of some bytes are done. It is erased at the end.
class ProgressBar {
 public:
  explicit ProgressBar(std::string title);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(int64_t done, int64_t total);

 private:
  std::string title_;
  bool is_visible_;
  std::chrono::steady_clock::time_point next_drawing_;
};

}  // namespace example
