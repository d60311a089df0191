#pragma once

#include <snug/views.h>

#include <algorithm>
#include <bit>
#include <map>
#include <variant>
#include <vector>

namespace snug::detail {

/// A range of `width` addresses, taken modulo `period`, that holds all of a view. A matrix's columns
/// interleave, and modulo the length of a row they lie side by side.
struct Footprint {
  uint64_t period;
  uint64_t start;
  uint64_t width;

  static Footprint of(const Tensor& view, uint64_t period);
  /// With the period of which the view takes the smallest share.
  static Footprint of(const Tensor& view);
};

/// A map from views to values that finds those that overlap a view without looking at the others, so that
/// the n slices of a tensor do not cost n^2. Views of memory are told apart by address. Symbolic storages
/// have none, so each needs an index of its own.
template <class T = std::monostate>
class ViewIndex {
 public:
  using Entry = std::pair<Tensor, T>;

  T& operator[](const Tensor& view) {
    const Footprint own = Footprint::of(view);
    Group& group = groups_[{own.period, std::bit_width(own.width)}];
    group.widest = std::max(group.widest, own.width);
    auto [entry, last] = group.entries.equal_range({own.start, own.width});
    while (entry != last && !same_view(entry->second.first, view)) ++entry;
    if (entry == last) entry = group.entries.emplace(std::pair(own.start, own.width), Entry{view, {}});
    return entry->second.second;
  }

  /// Whether a view whose value passes the test may overlap `view`.
  template <class Test>
  bool overlaps(const Tensor& view, Test test) const {
    return search(*this, view, [&](auto& /*entries*/, auto entry) {
      return test(entry->second.second) && may_overlap(entry->second.first, view);
    });
  }
  bool overlaps(const Tensor& view) const {
    return overlaps(view, [](const T& /*value*/) { return true; });
  }

  /// Removes the entries that may overlap `view`, and returns them.
  std::vector<Entry> take_overlapping(const Tensor& view) {
    std::vector<Entry> taken;
    search(*this, view, [&](auto& entries, auto entry) {
      if (may_overlap(entry->second.first, view)) taken.push_back(std::move(entries.extract(entry).mapped()));
      return false;
    });
    return taken;
  }

 private:
  /// Footprints of one period and of similar widths, by start and width.
  struct Group {
    uint64_t widest = 0;
    std::multimap<std::pair<uint64_t, uint64_t>, Entry> entries;
  };

  /// Visits the entries whose footprints may meet that of `view`, until `visit` returns true.
  template <class Self, class Visit>
  static bool search(Self& self, const Tensor& view, Visit visit) {
    for (auto& [key, group] : self.groups_) {
      const auto [period, start, width] = Footprint::of(view, key.first);
      const uint64_t first = (start + period - (group.widest - 1) % period) % period;
      auto next = group.entries.lower_bound({first, 0});
      for (size_t left = group.entries.size(); left > 0; --left) {
        if (next == group.entries.end()) next = group.entries.begin();
        const auto entry = next++;
        if ((entry->first.first + period - first) % period >= group.widest - 1 + width) break;
        if (visit(group.entries, entry)) return true;
      }
    }
    return false;
  }

  std::map<std::pair<uint64_t, int>, Group> groups_;
};

}  // namespace snug::detail
