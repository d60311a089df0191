#pragma once

#include <snug/pool.h>

#include <string>
#include <vector>

namespace snug {

struct VerifyOptions {
  /// Checks each kernel, on the inputs that it really saw. Without that `verify` takes half the time, and
  /// misses faults that hide in the roundings of a long step. It is done anyway when a result is wrong, so as
  /// to name the op, and when the step is too large for the reference to run whole.
  bool each_kernel = true;
  /// The work (as Op::reference_cost counts it) past which the reference runs on samples of a kernel instead
  /// of all of it. The samples are slices at both ends, in the middle, and where an operand passes 2^31 and
  /// 2^32 elements or bytes.
  double largest_whole = 0x1p32;
};

/// One tensor against the reference.
struct Check {
  /// Such as "output 0", "state 'weight'" or "kernel 3 (matmul+add)".
  std::string what;
  SourceLine line;
  /// How many elements were compared, and how many there are. One that is NaN on both sides is not compared.
  int64_t compared = 0;
  int64_t elements = 0;
  /// The largest error relative to the reference's size, and the largest error as a share of what is allowed.
  double error = 0;
  double share_of_tolerance = 0;
  /// The element with that share.
  double got = 0;
  double expected = 0;
  /// What this comparison cannot vouch for, and why. Mostly empty.
  std::string unchecked{};

  /// False if an element is out of tolerance, or if there are elements and none was compared.
  bool ok() const { return share_of_tolerance <= 1 && (compared > 0 || elements == 0); }
};

struct Verification {
  /// The step's outputs, and the state and inputs that it writes.
  std::vector<Check> results;
  /// In the order in which they run.
  std::vector<Check> kernels;
  /// Whether the step was too large for the reference. Samples of the results were then compared with what
  /// the checked kernels gave.
  bool is_sampled = false;

  bool ok() const;
  /// The largest Check::error of the results, or of the kernels if the results were only sampled.
  double error() const;
  /// The first wrong kernel, else the first wrong result, else the first of either of which nothing was
  /// compared, else null.
  const Check* first_failure() const;
  /// A line for each thing that was not checked, or only in part.
  std::vector<std::string> unchecked() const;
};

std::string to_string(const Verification& verification);

/// Replays `graph`, and compares that with the Eigen reference running the step as it was traced, before any
/// pass. The state and the inputs are left as they were. docs/verify.md gives the tolerances.
Verification verify(const AnyGraph& graph, const std::vector<Tensor>& inputs,
                    const VerifyOptions& options = {});

template <std::convertible_to<Tensor>... Inputs>
Verification verify(const AnyGraph& graph, const Inputs&... inputs) {
  return verify(graph, std::vector<Tensor>{inputs...});
}

}  // namespace snug

template <>
struct fmt::formatter<snug::Verification> : snug::detail::TextFormatter<snug::Verification> {};
