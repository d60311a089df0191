#pragma once

#include <snug/op.h>

namespace snug::jit {

/// A launch that says what runs, where that depends on the card or on a library's version. A captured step's
/// plan has this name in place of the one in the op's KernelEstimate.
class NamedLaunch : public Launch {
 public:
  virtual std::string_view implementation() const { return "general kernel"; }
};

}  // namespace snug::jit
