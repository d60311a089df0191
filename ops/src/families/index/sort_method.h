#pragma once

#include <cmath>

#include "codegen/size_table.h"
#include "index/sorter.h"
#include "powers_of_two.h"

// The ways to sort, among which sorter.cpp chooses, and what they share.

namespace snug::indexing {

struct SortSizes {
  explicit SortSizes(const SortProblem& p)
      : out(p.values.defined() ? p.values : p.positions),
        length(p.in.shape(-1)),
        lines(p.in.size() / length),
        kept(out.shape(-1)),
        value_bytes(itemsize(p.in.dtype())),
        position_bytes(length <= INT32_MAX ? 4 : 8),
        key_bits(p.indices ? detail::bit_width(p.indices->bound) : 8 * value_bytes) {
    const int64_t bits = key_bits + detail::bit_width(length);
    entry_bytes = bits <= 32 ? 4 : bits <= 64 ? 8 : 8 + position_bytes;
  }

  Tensor out;
  int64_t length, lines, kept;
  int64_t value_bytes, position_bytes, key_bits;
  /// Of a key with its position.
  int64_t entry_bytes;
};

/// Made for one problem.
class SortMethod {
 public:
  virtual ~SortMethod() = default;
  virtual int64_t workspace() const = 0;
  virtual KernelEstimate estimate() const = 0;
  virtual SortLaunch prepare(const SortProblem& problem, const Target& target) const = 0;
};

/// For lines of up to 4,096.
std::unique_ptr<SortMethod> bitonic_sort(const SortProblem& problem);
/// For the first 512 of a line, or fewer.
std::unique_ptr<SortMethod> warp_selection(const SortProblem& problem);
std::unique_ptr<SortMethod> radix_sort(const SortProblem& problem);
/// The outputs get the right elements, but not in order.
std::unique_ptr<SortMethod> radix_selection(const SortProblem& problem);

/// Includes that file of kernels/, and defines `Problem`, the parameter `P` of its templates.
std::string problem_source(std::string_view file, const SortProblem& problem, codegen::SizeTable& table);

inline double bitonic_stages(int64_t entries) { return std::log2(entries) * (std::log2(entries) + 1) / 2; }

}  // namespace snug::indexing
