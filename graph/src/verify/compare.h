#pragma once

#include <snug/verify.h>

#include <functional>

#include "verify/reference_run.h"

namespace snug::detail {

/// The reference's results with its inputs nudged, or as they are. It gives none for a scattering nudge that
/// it cannot take.
using ReferenceResults = std::function<std::vector<Tensor>(std::optional<Nudge> nudge)>;

struct CompareOptions {
  /// For each tensor, if defined: what it held before. It is then judged by its change.
  std::vector<Tensor> before{};
  /// Whether a tensor also fails if it is too large or too small throughout. Only one op's errors are sure to
  /// average out.
  bool checks_gain = false;
  /// As Op::spreads_errors, of any op that the tensors come from.
  bool spreads_errors = false;
  /// Whether an element's scale may pass the tensor's root mean square. The error of a long sum follows its
  /// terms, which a sample of a few results does not show.
  bool follows_terms = false;
};

/// Compares tensors on the CPU with the reference's, within the tolerances of docs/verify.md. Those that take
/// more runs of the reference are measured only for a tensor that fails without them.
std::vector<Check> compare(const std::vector<Tensor>& got, const ReferenceResults& reference,
                           const std::vector<double>& relative_errors, const CompareOptions& options = {});

/// Without those tolerances.
Check compare_once(const Tensor& got, const Tensor& expected, double relative_error);

/// Adds the counts of `part` to `whole`, which keeps the worse of their errors.
void absorb(Check& whole, const Check& part);

}  // namespace snug::detail
