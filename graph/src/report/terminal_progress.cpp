#include "report/terminal_progress.h"

#include <fmt/format.h>
#include <unistd.h>

namespace snug::detail {

TerminalProgress::TerminalProgress(std::string activity, size_t total, std::FILE* out,
                                   Clock::duration patience)
    : activity_(std::move(activity)),
      total_(total),
      terminal_(isatty(fileno(out)) != 0 ? out : nullptr),
      next_(Clock::now() + patience) {}

// These write with stdio and not fmt::print, which would throw if the terminal were gone.

TerminalProgress::~TerminalProgress() {
  if (width_ == 0) return;
  std::fprintf(terminal_, "\r%*s\r", static_cast<int>(width_), "");
  std::fflush(terminal_);
}

void TerminalProgress::advance() {
  if (terminal_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  ++done_;
  if (Clock::now() < next_) return;
  next_ = Clock::now() + std::chrono::milliseconds(100);
  const std::string line = fmt::format("snug: {} {}/{}", activity_, done_, total_);
  width_ = line.size();
  std::fprintf(terminal_, "\r%s", line.c_str());
  std::fflush(terminal_);
}

}  // namespace snug::detail
