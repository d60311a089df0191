#pragma once

#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>

namespace snug::detail {

/// A line such as "snug: compiling kernels 12/80", rewritten in place and erased at the end. It shows only on
/// a terminal, and only once the work has taken `patience`, so logs and quick captures stay clean.
/// Thread-safe.
class TerminalProgress {
 public:
  using Clock = std::chrono::steady_clock;

  TerminalProgress(std::string activity, size_t total, std::FILE* out = stderr,
                   Clock::duration patience = std::chrono::seconds(1));
  ~TerminalProgress();
  TerminalProgress(const TerminalProgress&) = delete;
  TerminalProgress& operator=(const TerminalProgress&) = delete;

  /// One more is done.
  void advance();

 private:
  std::string activity_;
  size_t total_;
  /// Null unless it is a terminal.
  std::FILE* terminal_;
  std::mutex mutex_;
  size_t done_ = 0;
  size_t width_ = 0;
  Clock::time_point next_;
};

}  // namespace snug::detail
