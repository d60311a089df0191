#pragma once

#include "distributed/listing.h"

namespace snug::detail {

/// Which storages of a listing may at some point hold other values on other ranks. The rest can be split
/// among the ranks, as it makes no difference who computes which part.
class LocalValues {
 public:
  /// Throws Error if the listing writes such values to a sharded tensor.
  explicit LocalValues(const Listing& listing);

  bool contains(const Storage& storage) const { return local_.contains(&storage); }
  /// False for the gradient of an input or an activation, which belongs to this rank's rows.
  bool is_summed(const GradientSum& sum) const;

 private:
  bool gives_local_values(const Node& node) const;

  const Listing& listing_;
  std::unordered_set<const Storage*> local_;
};

}  // namespace snug::detail
