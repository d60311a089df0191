#pragma once

#include <csetjmp>

namespace snug::test {

/// A function on a stack of its own, which can pause and be resumed. For one thread at a time.
class Fiber {
 public:
  Fiber();
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// The next `resume` calls `body`, whatever the fiber was doing.
  void restart(void (*body)());
  /// Runs until the body returns or pauses.
  void resume();
  /// Goes back to the caller of `resume`.
  static void pause();

 private:
  static void entry();
  static void enter();
  [[noreturn]] static void leave();

  void* stack_;
  void (*body_)() = nullptr;
  void* sanitizer_state_ = nullptr;
  bool is_paused_ = false;
  std::jmp_buf start_{};
  std::jmp_buf paused_{};
};

}  // namespace snug::test
