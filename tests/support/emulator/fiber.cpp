// A context is made once for each stack, and switches are jumps: swapcontext makes a system call each time.

// The fortified longjmp refuses to jump to another stack.
#undef _FORTIFY_SOURCE

#include "support/emulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <system_error>

namespace snug::test {
namespace {

constexpr size_t stack_bytes = 256 << 10;

Fiber* running = nullptr;
std::jmp_buf caller;

}  // namespace

Fiber::Fiber()
    : stack_(mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  ucontext_t context;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the system's macro
  if (stack_ == MAP_FAILED || mprotect(stack_, 1, PROT_NONE) != 0 || getcontext(&context) != 0) {
    throw std::system_error(errno, std::generic_category(), "making a fiber");
  }
  context.uc_stack = {.ss_sp = stack_, .ss_size = stack_bytes};
  makecontext(&context, entry, 0);
  running = this;
  if (_setjmp(caller) == 0) setcontext(&context);
}

Fiber::~Fiber() { munmap(stack_, stack_bytes); }

void Fiber::entry() {
  if (_setjmp(running->start_) != 0) running->body_();
  _longjmp(caller, 1);
}

void Fiber::restart(void (*body)()) {
  body_ = body;
  is_paused_ = false;
}

void Fiber::resume() {
  running = this;
  if (_setjmp(caller) == 0) _longjmp(running->is_paused_ ? running->paused_ : running->start_, 1);
}

void Fiber::pause() {
  running->is_paused_ = true;
  if (_setjmp(running->paused_) == 0) _longjmp(caller, 1);
}

}  // namespace snug::test
