// Launches the passes of kernels/radix_sort.cuh.

#include <algorithm>
#include <utility>

#include "index/sort_method.h"
#include "jit/module.h"

namespace snug::indexing {
namespace {

class Radix final : public SortMethod {
 public:
  Radix(const SortProblem& p, const SortSizes& s, bool selects)
      : s_(s), selects_(selects), passes_(ceil_div(s.key_bits, 8)) {
    moved_bytes_ = s.value_bytes + (p.positions.defined() ? s.position_bytes : 0);
    // A tile has at most 32 KiB, and few elements are still spread over many blocks.
    const int64_t most_items = std::min<int64_t>(128 / moved_bytes_, 16);
    items_ = std::clamp<int64_t>(s.lines * s.length / threads / 32 + 1, 4, most_items);
    if (p.sizes == codegen::Sizes::generic && items_ < most_items) items_ = detail::bit_floor(items_);
    tiles_ = ceil_div(s.length, threads * items_);
    span_ = ceil_div(tiles_, ceil_div(1024, s.lines));
    // A span's counts are 32-bit.
    span_ = std::min(span_, INT32_MAX / (threads * items_));
    spans_ = ceil_div(tiles_, span_);

    const auto reserve = [&](Place::In where, int64_t bytes) {
      int64_t& used = used_.at(static_cast<size_t>(where));
      return Place{where, std::exchange(used, checked_add(used, round_up(bytes, 8)))};
    };
    // Passes take turns at two arrays. The last one reads array 0, so the outputs can hold array 1.
    const auto place = [&](int64_t array, int64_t bytes) {
      for (const auto& [where, out] :
           {std::pair(Place::In::values, p.values), {Place::In::positions, p.positions}}) {
        if (array == 1 && out.defined() && out.layout().is_dense() &&
            out.layout().lowest() == out.layout().offset &&
            out.nbytes() - used_.at(static_cast<size_t>(where)) >= bytes)
          return reserve(where, bytes);
      }
      return reserve(Place::In::workspace, bytes);
    };
    reserve(Place::In::workspace, s.lines * (spans_ + 1) * s.position_bytes << digit_bits());
    if (span_ > 1) tile_counts_ = reserve(Place::In::workspace, s.lines * tiles_ * 4 << digit_bits());
    if (selects) pivots_ = reserve(Place::In::workspace, 16 * s.lines);
    for (int64_t array = 0; !selects && array < std::min<int64_t>(passes_ - 1, 2); ++array) {
      arrays_.at(array)[0] = place(array, checked_mul(p.in.size(), s.value_bytes));
      if (p.positions.defined())
        arrays_.at(array)[1] = place(array, checked_mul(p.in.size(), s.position_bytes));
    }
  }

  int64_t workspace() const override { return round_up(used_[0], 16); }

  KernelEstimate estimate() const override {
    const int64_t moves = (selects_ ? 1 : passes_) * s_.lines * s_.length;
    const int64_t reads = selects_ ? passes_ + 2 : 1;
    return {.implementation = selects_ ? "radix selection" : "radix sort",
            .memory_efficiency = 0.65,
            .instructions = static_cast<double>(90 + 20 * reads) * static_cast<double>(moves),
            .launches = static_cast<double>((passes_ + (selects_ ? 1 : 0)) * (scans() ? 5 : 4)),
            .traffic = checked_mul(moves, reads * s_.value_bytes + (selects_ ? 0 : 2 * moved_bytes_))};
  }

  SortLaunch prepare(const SortProblem& problem, const Target& target) const override {
    codegen::SizeTable table(problem.sizes);
    const int64_t scanned = scans() ? spans_ / (threads / 8) + 1 : 1;
    std::string source = problem_source("radix_sort", problem, table);
    source += fmt::format(R"(struct Radix {{
  {}
  static constexpr u32 passes = {}, digit_bits = {}, scanned = {};
  static constexpr int threads = {}, items = {};
  static constexpr bool scans = {}, selects = {};
}};
using Pass = RadixPass<Problem, Radix>;
)",
                          table.members("u32", {{"span", span_}, {"spans", spans_}}), passes_, digit_bits(),
                          table.is_generic() ? detail::bit_ceil(scanned) : scanned, threads, items_, scans(),
                          selects_);
    source += table.kernel("radix_count", "Radix::threads, 4", "Pass a", "a.count()");
    source += table.kernel("radix_move", "Radix::threads, 3", "Pass a", "a.move()");
    if (scans()) source += table.kernel("radix_scan", "Radix::threads", "Pass a", "a.scan()");
    if (selects_) source += table.kernel("radix_narrow", "Radix::threads", "Pass a", "a.narrow()");
    const auto module = jit::load(source, target);
    const jit::Grid of_lines{s_.lines, threads};
    const jit::Grid of_spans{s_.lines * spans_, threads};
    const jit::Grid of_digits{s_.lines << (digit_bits() - 3), threads};
    const jit::Grid of_tiles{s_.lines * tiles_, threads};

    return [=, count = module->kernel("radix_count"), move = module->kernel("radix_move"),
            scan = scans() ? module->kernel("radix_scan") : nullptr,
            narrow = selects_ ? module->kernel("radix_narrow") : nullptr, passes = passes_, pivots = pivots_,
            tile_counts = tile_counts_,
            arrays = arrays_](const SortAddresses& at, void* workspace, NativeStream stream) {
      const auto address = [&](const Place& place) -> void* {
        const std::array starts = {workspace, at.values, at.positions};
        return static_cast<std::byte*>(starts.at(static_cast<size_t>(place.where))) + place.offset;
      };
      RadixArguments arguments{at, {}, {}, workspace, address(tile_counts), address(pivots), 0};
      for (; arguments.pass < passes + (narrow ? 1 : 0); ++arguments.pass) {
        const auto& [values, positions] = arrays.at((passes - arguments.pass) % 2);
        arguments.from = std::exchange(arguments.to, {address(values), address(positions)});
        count->launch(of_spans, stream, arguments, table.values());
        if (scan) scan->launch(of_digits, stream, arguments, table.values());
        if (narrow && arguments.pass < passes) {
          narrow->launch(of_lines, stream, arguments, table.values());
        } else {
          move->launch(of_tiles, stream, arguments, table.values());
        }
      }
    };
  }

 private:
  static constexpr int threads = 256;

  struct Place {
    enum class In : uint8_t { workspace, values, positions };
    In where = In::workspace;
    int64_t offset = 0;
  };

  /// Mirrors RadixPass.
  struct RadixArguments {
    SortAddresses operands;
    std::array<void*, 2> from, to;
    void *span_counts, *tile_counts, *pivots;
    uint32_t pass;
  };

  int64_t digit_bits() const { return std::max<int64_t>(ceil_div(s_.key_bits, passes_), 3); }
  /// Whether a line has too many spans for each block to add up their counts.
  bool scans() const { return spans_ > (span_ == 1 ? 32 : 8); }

  SortSizes s_;
  bool selects_;
  int64_t passes_;
  /// The elements that a thread has of each tile, and the tiles that a block counts.
  int64_t items_, span_;
  int64_t tiles_, spans_, moved_bytes_;
  /// The values and the positions of each array, and the bytes that they take of each `Place::In`.
  std::array<std::array<Place, 2>, 2> arrays_;
  Place tile_counts_, pivots_;
  std::array<int64_t, 3> used_{};
};

}  // namespace

std::unique_ptr<SortMethod> radix_sort(const SortProblem& problem) {
  return std::make_unique<Radix>(problem, SortSizes(problem), false);
}

std::unique_ptr<SortMethod> radix_selection(const SortProblem& problem) {
  return std::make_unique<Radix>(problem, SortSizes(problem), true);
}

}  // namespace snug::indexing
