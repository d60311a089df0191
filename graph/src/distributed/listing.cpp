#include "distributed/listing.h"

#include <atomic>

#include "ir/escapes.h"
#include "passes/passes.h"

namespace snug::detail {

Lister::Lister() : outer_(Tracer::current()) {
  // Far from the numbers that captures count up from 1.
  static std::atomic<uint64_t> traces = uint64_t{1} << 62;
  listing_.trace = ++traces;
}

std::shared_ptr<Storage> Lister::allocate(Device device, int64_t bytes) {
  return EscapeWatch::note(Storage::symbolic(device, bytes, listing_.trace));
}

void Lister::require_values(const Tensor& /*tensor*/, std::string_view action) const {
  throw CaptureError(
      fmt::format("{} at {}: a function that a Sharding makes or wraps is traced before it runs, so "
                  "it has no values. Return the tensor, or do this outside",
                  action, SourceLine::last_call().str()));
}

int64_t Lister::count_use(const Tensor& counter) {
  return outer_.defers() ? outer_.count_use(counter) : uses_.count(counter);
}

void Lister::advance_counters() {
  const TracerScope scope(*this);
  uses_.advance();
}

void remove_unused(Listing& listing) {
  Ir ir{.outputs = listing.outputs, .nodes = std::move(listing.nodes)};
  for (const Node& node : ir.nodes) {
    // The pass would take a sharded tensor, or one of an outer trace, for a temporary.
    for (const Tensor& t : node.outputs) {
      if (t.storage()->trace() != listing.trace) ir.outputs.push_back(t);
    }
  }
  listing.nodes = run_pass(remove_dead_code, std::move(ir)).nodes;
}

}  // namespace snug::detail
