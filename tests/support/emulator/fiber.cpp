// A context is made once for each stack, and switches are jumps: swapcontext makes a system call each time.

// The fortified longjmp refuses to jump to another stack.
#undef _FORTIFY_SOURCE

#include "support/emulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <system_error>

// AddressSanitizer must be told when the stack changes. Without it, these are null.
// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* bottom, size_t bytes);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** bottom,
                                                              size_t* bytes);
// NOLINTEND(*-reserved-identifier,*-identifier-naming)

namespace snug::test {
namespace {

constexpr size_t stack_bytes = 256 << 10;

Fiber* running = nullptr;

struct {
  std::jmp_buf place;
  const void* stack;
  size_t stack_bytes;
  void* sanitizer_state;
} caller;

void leave_for(const void* stack, size_t bytes, void** own_state) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(own_state, stack, bytes);
}

void arrive(void* own_state, const void** from_stack = nullptr, size_t* from_bytes = nullptr) {
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(own_state, from_stack, from_bytes);
}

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
  leave_for(stack_, stack_bytes, &caller.sanitizer_state);
  if (_setjmp(caller.place) == 0) setcontext(&context);
  arrive(caller.sanitizer_state);
}

Fiber::~Fiber() { munmap(stack_, stack_bytes); }

void Fiber::entry() {
  if (_setjmp(running->start_) != 0) {
    enter();
    running->body_();
  } else {
    enter();
  }
  leave();
}

void Fiber::enter() { arrive(running->sanitizer_state_, &caller.stack, &caller.stack_bytes); }

void Fiber::leave() {
  leave_for(caller.stack, caller.stack_bytes, &running->sanitizer_state_);
  _longjmp(caller.place, 1);
}

void Fiber::restart(void (*body)()) {
  body_ = body;
  is_paused_ = false;
}

void Fiber::resume() {
  running = this;
  leave_for(stack_, stack_bytes, &caller.sanitizer_state);
  if (_setjmp(caller.place) == 0) _longjmp(running->is_paused_ ? running->paused_ : running->start_, 1);
  arrive(caller.sanitizer_state);
}

void Fiber::pause() {
  running->is_paused_ = true;
  if (_setjmp(running->paused_) == 0) leave();
  enter();
}

}  // namespace snug::test
