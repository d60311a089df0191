#include "core/tracer.h"

#include <utility>

#include "core/sharded_trace.h"
#include "core/storage.h"

namespace snug::detail {
namespace {
thread_local Tracer* innermost = nullptr;
}

Tracer& Tracer::current() { return innermost != nullptr ? *innermost : eager(); }

TracerScope::TracerScope(Tracer& tracer) : outer_(std::exchange(innermost, &tracer)) {}
TracerScope::~TracerScope() { innermost = outer_; }

void require_not_escaped(const Tensor& tensor, uint64_t trace, std::string_view action) {
  const Storage& storage = *tensor.storage();
  if (storage.trace() == 0 || storage.trace() == trace) return;
  if (storage.trace() == sharded_trace) {
    throw CaptureError(
        fmt::format("{} at {}: the {} made at {} is spread over the ranks. Use it in a function that "
                    "Sharding::wrap has wrapped, or take Sharding::gather of it",
                    action, SourceLine::last_call().str(), tensor.spec(), storage.line().str()));
  }
  throw CaptureError(
      fmt::format("{} at {}: the {} made at {} escaped from a traced step, and has no values. Return it from "
                  "the step, or use assign to write it to a tensor that was made outside",
                  action, SourceLine::last_call().str(), tensor.spec(), storage.line().str()));
}

Tensor differentiable(const std::vector<Tensor>& inputs, const std::function<Tensor()>& forward,
                      const GradientRule& rule) {
  const auto forward_as_list = [&] { return std::vector{forward()}; };
  return Tracer::current().call(inputs, forward_as_list, rule)[0];
}

Tensor without_gradient(const std::function<Tensor()>& forward) {
  return differentiable({}, forward, [](const Backward& /*backward*/) { return std::vector<Tensor>{}; });
}

}  // namespace snug::detail
