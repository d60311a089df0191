#include <snug/debug.h>
#include <snug/views.h>

#include <cstdio>

#include "core/print.h"
#include "core/tracer.h"
#include "debug/print_launch.h"

namespace snug {
namespace {

/// Its input is the printed elements of a tensor, contiguous.
class DebugPrint final : public Op {
 public:
  DebugPrint(std::string label, Spec spec) : label_(std::move(label)), spec_(std::move(spec)) {}

  std::string name() const override { return "debug_print"; }
  bool has_side_effects() const override { return true; }

  void reference(const Operands& host) const override { print(host.inputs[0].data()); }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    return detail::print_launch(target.device, operands.inputs[0].nbytes(),
                                [op = *this](const void* elements) { op.print(elements); });
  }

  void print(const void* elements) const {
    fmt::print("{}: {} {}\n", label_, detail::format_elements(elements, spec_), spec_);
    std::fflush(stdout);
  }

 private:
  std::string label_;
  Spec spec_;
};

}  // namespace

#if !SNUG_WITH_CUDA
std::unique_ptr<Launch> detail::print_launch(Device /*gpu*/, int64_t /*bytes*/,
                                             std::function<void(const void*)> /*print*/) {
  throw CudaError("snug was built without the CUDA Toolkit");
}
#endif

void debug_print(const std::string& label, const Arg& t) {
  const auto op = std::make_shared<DebugPrint>(label, t.spec());
  const Tensor shown = contiguous(detail::printed_elements(t));
  if (detail::Tracer::current().defers()) {
    run(op, {shown}, {});
  } else {
    op->print(shown.to(Device::cpu()).data());
  }
}

void debug_print(const Arg& t) { debug_print(SourceLine::last_call().str(), t); }

}  // namespace snug
