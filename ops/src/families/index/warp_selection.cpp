// Launches kernels/select.cuh.

#include <algorithm>

#include "index/sort_method.h"
#include "jit/module.h"
#include "vector_width.h"

namespace snug::indexing {
namespace {

using detail::bit_ceil;
using detail::bit_floor;

class Selection final : public SortMethod {
 public:
  Selection(const SortProblem& p, const SortSizes& s)
      : s_(s),
        items_(bit_ceil(ceil_div(s.kept, 32))),
        warps_(std::min<int64_t>(bit_floor(48_KiB / (32 * (items_ + 1) * s.entry_bytes)), 8)) {
    // Each warp has to find a threshold of its own, so there are no more of them than fill a large GPU.
    const int64_t wanted = std::min(4096 / s.lines, s.length / std::max(2 * batch, 256 * items_));
    first_ = deal(s.length, std::max<int64_t>(wanted, 1), batch);
    if (!p.indices) first_.vector = detail::vector_width(p.in, p.in.ndim() - 1);
    const int64_t candidates = first_.blocks * s.kept;
    second_ = deal(candidates, std::clamp<int64_t>(candidates / (32 * items_), 1, warps_), 32);
  }

  int64_t workspace() const override {
    return first_.blocks == 1 ? 0 : round_up(s_.lines * second_.length * s_.entry_bytes, 16);
  }

  KernelEstimate estimate() const override {
    const auto capacity = static_cast<double>(32 * items_);
    const auto segment = static_cast<double>(first_.segment);
    const double merged =
        capacity * (1 + std::log(segment / capacity) / std::log1p(capacity / static_cast<double>(s_.kept)));
    const double each = 16 + 12 * bitonic_stages(32 * items_) * merged / segment;
    return {.implementation = "warp selection",
            .memory_efficiency = 0.9,
            .instructions = each * static_cast<double>(s_.lines * s_.length),
            .launches = first_.blocks == 1 ? 4. : 10.};
  }

  SortLaunch prepare(const SortProblem& problem, const Target& target) const override {
    const bool has_second = first_.blocks > 1;
    codegen::SizeTable table(problem.sizes);
    std::string source = problem_source("select", problem, table);
    source += source_of(first_, "first", table);
    if (has_second) source += source_of(second_, "second", table);
    const auto module = jit::load(source, target);
    return [table, first = module->kernel("select_first"), first_grid = grid_of(first_),
            second = has_second ? module->kernel("select_second") : nullptr,
            second_grid = grid_of(second_)](const SortAddresses& at, void* workspace, NativeStream stream) {
      const Arguments arguments{at, workspace};
      first->launch(first_grid, stream, arguments, table.values());
      if (second) second->launch(second_grid, stream, arguments, table.values());
    };
  }

 private:
  /// The elements that a warp loads at once.
  static constexpr int64_t batch = 512;

  /// Mirrors the members of Selection in select.cuh.
  struct Arguments {
    SortAddresses operands;
    void* candidates;
  };

  /// See the parameter `S` in select.cuh.
  struct Deal {
    int64_t length, blocks, sharers, segment;
    int64_t vector = 1;
  };

  Deal deal(int64_t length, int64_t warps, int64_t multiple) const {
    const int64_t sharers = std::min(bit_floor(warps), warps_);
    const int64_t segment = round_up(ceil_div(length, warps / sharers * sharers), multiple);
    return {length, ceil_div(length, segment * sharers), sharers, segment};
  }

  jit::Grid grid_of(const Deal& d) const {
    return {ceil_div(s_.lines * d.blocks, warps_ / d.sharers), static_cast<int>(32 * warps_)};
  }

  std::string source_of(const Deal& d, std::string_view name, codegen::SizeTable& table) const {
    return fmt::format(
               R"(struct {} {{
  {}
  static constexpr int kept = {}, warps = {}, sharers = {}, items = {}, vector = {};
  static constexpr bool is_second = {};
}};
)",
               name,
               table.members("u64", {{"length", d.length}, {"blocks", d.blocks}, {"segment", d.segment}}),
               s_.kept, warps_, d.sharers, items_, d.vector, &d == &second_) +
           table.kernel(fmt::format("select_{}", name), std::to_string(32 * warps_),
                        fmt::format("Selection<Problem, {}> a", name), "a.select()");
  }

  SortSizes s_;
  /// The entries that a lane keeps, and the warps of a block.
  int64_t items_, warps_;
  Deal first_{}, second_{};
};

}  // namespace

std::unique_ptr<SortMethod> warp_selection(const SortProblem& problem) {
  return std::make_unique<Selection>(problem, SortSizes(problem));
}

}  // namespace snug::indexing
