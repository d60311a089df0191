#pragma once

#include <snug/verify.h>

#include "verify/nudge.h"

namespace snug::detail {

/// How many times as far as one rounding of its inputs moves the reference a result may be off.
inline constexpr double spreads_allowed = 8;

/// One tensor beside the reference's, and what nudged runs of the reference have shown about it.
class Comparison {
 public:
  /// As in CompareOptions.
  struct Rules {
    double relative_error = 0;
    Tensor before{};
    bool checks_gain = false;
    bool spreads_errors = false;
    bool follows_terms = false;
  };

  /// All tensors are on the CPU.
  Comparison(Tensor got, Tensor expected, Rules rules);

  const Check& check() const { return check_; }
  bool is_out_of_tolerance() const { return check_.share_of_tolerance > 1; }
  bool has_wrong_gain() const { return has_wrong_gain_; }
  /// Whether a scattering nudge could raise the scale of an element that is out of tolerance.
  bool may_need_more_scale() const { return may_need_more_scale_; }

  /// Takes in how far a nudge by roundings moved the reference. `weight` is what that counts for.
  void add_spread(const Tensor& nudged, double weight);
  void add_spread_of_gain(const Tensor& nudged, double weight);
  /// The same for a scattering nudge. If there is no result, any element may have terms of the tensor's size.
  void add_term_sizes(const Tensor& scattered);

 private:
  void judge();
  void judge_integers();
  void judge_floats();

  Tensor got_;
  Tensor expected_;
  Rules rules_;
  /// These two have an entry for each number, or are empty.
  std::vector<double> spread_;
  std::vector<double> term_sizes_;
  double spread_of_gain_ = 0;
  bool may_need_more_scale_ = false;
  bool has_wrong_gain_ = false;
  Check check_;
};

}  // namespace snug::detail
