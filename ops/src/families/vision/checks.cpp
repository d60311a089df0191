#include "vision/checks.h"

#include <algorithm>

namespace snug::vision {

std::string Checks::message(std::string_view fault) const {
  const std::string_view scope = line_.scope;
  return fmt::format("{} at {}{}{}: {}, but {}", op_, line_.str(), scope.empty() ? "" : " in ", scope,
                     operands_(), fault);
}

void Checks::require_floats(const Tensor& t, std::string_view name) const {
  if (t.defined()) require<TypeError>(is_floating(t.dtype()), "{} must be floats, not {}", name, t.dtype());
}

void Checks::require_images(const Tensor& x, int64_t rank) const {
  require(x.ndim() == rank + 1 || x.ndim() == rank + 2, "it must have {} or {} axes", rank + 1, rank + 2);
  require(std::count(x.shape().end() - rank - 1, x.shape().end(), 0) == 0, "only its batch may be empty");
}

Shape Checks::per_axis(const nn::PerAxis<>& given, int64_t rank, std::string_view name, int64_t least) const {
  Shape values = per_axis(given, rank, name);
  for (const int64_t value : values)
    require(value >= least, "{} ({}) must be at least {}", name, value, least);
  return values;
}

}  // namespace snug::vision
