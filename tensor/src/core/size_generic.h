#pragma once

#include <snug/op.h>

namespace snug::detail {

struct PreparedLaunch {
  std::unique_ptr<Launch> launch;
  int64_t workspace = 0;
};

/// For an Op whose `prepare` writes the operands' sizes into its kernels. Eager calls use this in its place,
/// since compiling for a new size takes as long as thousands of calls.
class SizeGeneric {
 public:
  /// As `Op::workspace` and `Op::prepare`, but from a few kernels that take the sizes as parameters.
  virtual PreparedLaunch prepare_generic(const Operands& operands, const Target& target) const = 0;

 protected:
  ~SizeGeneric() = default;
};

}  // namespace snug::detail
