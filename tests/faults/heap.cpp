#include <cstdlib>
#include <new>

#include "faults/injection.h"

using snug::test::heap_fault;

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* memory = heap_fault.strikes() ? nullptr : std::malloc(std::max<size_t>(bytes, 1));
  if (memory != nullptr) ++heap_fault.held;
  return memory;
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

// Not inlined, or GCC sees `free` meet `new`.
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (memory != nullptr) --heap_fault.held;
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
