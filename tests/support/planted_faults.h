#pragma once

#include <snug/verify.h>

namespace snug::test {

/// While this lives, each kernel of a step that is captured can be made wrong, in replays and when it is
/// launched alone. The reference stays right.
class PlantedFaults {
 public:
  explicit PlantedFaults(Device device);
  ~PlantedFaults();
  PlantedFaults(const PlantedFaults&) = delete;
  PlantedFaults& operator=(const PlantedFaults&) = delete;

  /// From now on this kernel alone is wrong: it multiplies what it writes by `factor`, or its change if that
  /// is state.
  void plant(size_t kernel, double factor) const;
  /// Whether the fault has changed a value since it was planted.
  bool has_changed_a_value() const;

 private:
  /// The kernel, the factor, and whether it has changed a value.
  Tensor fault_;
};

/// Whether the first failure is in that kernel.
bool names_kernel(const Verification& verification, size_t kernel);

}  // namespace snug::test
