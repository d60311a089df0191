// Launches kernels/bitonic.cuh.

#include <algorithm>

#include "index/sort_method.h"
#include "jit/module.h"
#include "lines.h"

namespace snug::indexing {
namespace {

using detail::bit_ceil;
using detail::bit_floor;

class Network final : public SortMethod {
 public:
  Network(const SortProblem& p, const SortSizes& s) : s_(s) {
    const int64_t padded = std::max<int64_t>(bit_ceil(s.length), 2);
    // A thread's own stages are the cheapest, but few entries wait on the longest thread.
    const bool are_few = s.lines * padded <= 1 << 17;
    const int64_t most_items = s.entry_bytes == 4 ? 32 : 16;
    items_ = std::min(padded, are_few ? std::max<int64_t>(padded / 512, 4) : most_items);
    group_ = padded / items_;
    const bool crosses = detail::is_interleaved(p.in) || detail::is_interleaved(s.out);
    // Interleaved lines want enough of them in a block to fill a sector.
    const int64_t most = std::min<int64_t>(bit_floor(56_KiB / ((items_ + 1) * s.entry_bytes)), 512);
    threads_ =
        std::max(group_, std::min(most, crosses && !are_few ? std::max<int64_t>(8 * group_, 128) : 128));
    const int64_t lines = threads_ / group_;
    pitch_ = group_ * (items_ + 1) + (crosses && group_ > 1 ? std::max<int64_t>(32 / lines, 1) : 0);
  }

  int64_t workspace() const override { return 0; }

  KernelEstimate estimate() const override {
    const int64_t padded = group_ * items_;
    const double each = 20 + (s_.entry_bytes == 4   ? 2
                              : s_.entry_bytes == 8 ? 6.2
                                                    : 11) *
                                 bitonic_stages(padded);
    // A line has only one multiprocessor, however few lines there are.
    return {.implementation = "bitonic sort",
            .memory_efficiency = 0.8,
            .instructions = each * static_cast<double>(std::max<int64_t>(s_.lines, 128) * padded),
            .launches = 1 + bitonic_stages(padded) / 24};
  }

  SortLaunch prepare(const SortProblem& problem, const Target& target) const override {
    codegen::SizeTable table(problem.sizes);
    const auto at_most = [&](int64_t size) { return table.is_generic() ? bit_ceil(size) : size; };
    std::string source = problem_source("bitonic", problem, table);
    source += table.kernel("sort_bitonic", std::to_string(threads_), "SortOperands<Problem> a",
                           fmt::format("sort_short_lines<Problem, {}, {}, {}, {}, {}, {}>(a)", threads_,
                                       group_, items_, pitch_, at_most(s_.length), at_most(s_.kept)));
    const int64_t lines = threads_ / group_;
    const jit::Grid grid{ceil_div(s_.lines, lines), static_cast<int>(threads_),
                         lines * pitch_ * s_.entry_bytes};
    return [grid, table, sort = jit::load(source, target)->kernel("sort_bitonic")](
               const SortAddresses& at, void* /*workspace*/, NativeStream stream) {
      sort->launch(grid, stream, at, table.values());
    };
  }

 private:
  SortSizes s_;
  /// The entries of a thread, and the threads of a line and of a block.
  int64_t items_, group_, threads_;
  /// Between lines in shared memory.
  int64_t pitch_;
};

}  // namespace

std::unique_ptr<SortMethod> bitonic_sort(const SortProblem& problem) {
  return std::make_unique<Network>(problem, SortSizes(problem));
}

}  // namespace snug::indexing
