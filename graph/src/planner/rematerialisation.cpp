#include "planner/rematerialisation.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>
#include <set>

#include "planner/cost.h"

namespace snug::detail {
namespace {

// The most dead values that are computed again for one evicted value. It bounds the work of pricing each.
constexpr size_t largest_subgraph = 64;
// A dead operand is held in place of being computed again if it is this small next to the evicted value. Both
// are priced: the first saves more bytes, and the second more time.
constexpr std::array held_shares = {1.0 / 8, 1.0 / 2};
// Values that are made from each other come back together, so a long chain of them saves little at that
// moment. Joining one is charged this share of its time, which keeps chains short and of even length.
constexpr double chain_share = 0.25;

bool contains(const std::vector<size_t>& list, size_t item) {
  return std::ranges::find(list, item) != list.end();
}

class Ranking {
 public:
  Ranking(const Ir& ir, const Usage& usage, size_t cut, const std::vector<int64_t>& excess)
      : ir_(ir),
        usage_(usage),
        cut_(cut),
        excess_before_(excess.size() + 1, 0),
        fate_(usage.values().size(), Fate::open),
        chain_(fate_.size()),
        chain_seconds_(fate_.size(), 0),
        used_by_(fate_.size()),
        seconds_(cut, 0) {
    for (size_t i = 0; i < excess.size(); ++i)
      excess_before_[i + 1] = excess_before_[i] + static_cast<double>(excess[i]);
    std::iota(chain_.begin(), chain_.end(), 0);
  }

  std::vector<Eviction> run(int64_t least_bytes) {
    using Entry = std::pair<double, size_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    for (size_t value = 0; value < fate_.size(); ++value) {
      if (usage_.bytes()[value] < std::max<int64_t>(least_bytes, 1) || !is_idle(value)) continue;
      if (const std::optional<Subgraph> subgraph = best_subgraph(value))
        queue.emplace(subgraph->price, value);
    }
    std::vector<Eviction> evictions;
    while (!queue.empty()) {
      const auto [price, value] = queue.top();
      queue.pop();
      // Earlier choices may have made it more expensive.
      const std::optional<Subgraph> subgraph = best_subgraph(value);
      if (!subgraph) continue;
      if (subgraph->price > price && !queue.empty() && subgraph->price > queue.top().first) {
        queue.emplace(subgraph->price, value);
      } else {
        choose(*subgraph);
        evictions.push_back({value, subgraph->remade});
      }
    }
    return evictions;
  }

 private:
  enum class Fate : uint8_t { open, evicted, held };

  /// What runs again to rematerialise a value, which is the first of `remade`.
  struct Subgraph {
    std::vector<size_t> remade;
    /// Values that would have died, and are held for it.
    std::vector<size_t> held;
    /// All that it reads and does not make.
    std::vector<size_t> sources;
    double seconds = 0;
    /// In seconds for a byte that matters.
    double price = 0;
  };

  const std::vector<size_t>& users(size_t value) const { return usage_.values()[value].users; }

  bool is_idle(size_t value) const {
    return users(value).front() < cut_ && users(value).back() > cut_ &&
           !std::ranges::binary_search(users(value), cut_);
  }

  /// Whether the node gives the same results if it runs again just before `deadline`.
  bool can_repeat(size_t position, size_t deadline) const {
    const Usage::Step& step = usage_.steps()[position];
    if (position >= cut_ || is_ordered(ir_.nodes[position])) return false;
    // The results that are not wanted go to fresh memory, so they must not depend on what is there.
    const auto is_made_afresh = [&](size_t value) {
      return usage_.bytes()[value] > 0 && usage_.values()[value].writers.size() == 1 &&
             !contains(step.reads, value);
    };
    const auto is_unchanged = [&](size_t value) {
      const std::vector<size_t>& writers = usage_.values()[value].writers;
      const auto next = std::ranges::upper_bound(writers, position);
      return contains(step.writes, value) || next == writers.end() || *next >= deadline;
    };
    return (step.writes.size() == 1 || std::ranges::all_of(step.writes, is_made_afresh)) &&
           std::ranges::all_of(step.reads, is_unchanged);
  }

  bool can_make(size_t value, size_t deadline) const {
    const std::vector<size_t>& writers = usage_.values()[value].writers;
    return !writers.empty() &&
           std::ranges::all_of(writers, [&](size_t writer) { return can_repeat(writer, deadline); });
  }

  double seconds_of(size_t position) {
    // A repeated node may also part two loops that would have shared a launch, on either side of it.
    if (seconds_[position] == 0)
      seconds_[position] = expected_seconds(ir_.nodes[position]) + 2 * launch_seconds;
    return seconds_[position];
  }

  /// Dead values of up to `most_held` bytes are held, and larger ones made again.
  Subgraph subgraph_for(size_t value, size_t deadline, int64_t most_held) {
    Subgraph subgraph{.remade = {value}};
    for (size_t next = 0; next < subgraph.remade.size(); ++next) {
      for (const size_t writer : usage_.values()[subgraph.remade[next]].writers) {
        subgraph.seconds += seconds_of(writer);
        for (const size_t read : usage_.steps()[writer].reads) {
          if (usage_.bytes()[read] == 0 || contains(subgraph.remade, read) ||
              contains(subgraph.sources, read))
            continue;
          const bool is_dead = users(read).back() < cut_ && fate_[read] == Fate::open;
          if (is_dead && usage_.bytes()[read] > most_held && subgraph.remade.size() < largest_subgraph &&
              can_make(read, deadline)) {
            subgraph.remade.push_back(read);
            continue;
          }
          subgraph.sources.push_back(read);
          if (is_dead) subgraph.held.push_back(read);
        }
      }
    }
    return subgraph;
  }

  size_t chain_of(size_t value) {
    while (chain_[value] != value) value = chain_[value] = chain_[chain_[value]];
    return value;
  }

  std::set<size_t> chains_joined_by(const Subgraph& subgraph) {
    std::set<size_t> chains;
    for (const size_t source : subgraph.sources) {
      if (fate_[source] == Fate::evicted) chains.insert(chain_of(source));
    }
    for (const size_t dependant : used_by_[subgraph.remade[0]]) chains.insert(chain_of(dependant));
    return chains;
  }

  std::optional<Subgraph> best_subgraph(size_t value) {
    const auto after = std::ranges::upper_bound(users(value), cut_);
    if (!can_make(value, *after)) return {};
    const double share = (excess_before_[*after] - excess_before_[*(after - 1) + 1]) / excess_before_.back();
    const bool only_moves = is_unread_before(usage_, value, cut_);

    std::optional<Subgraph> best;
    const int64_t bytes = usage_.bytes()[value];
    for (const double held_share : held_shares) {
      Subgraph subgraph = subgraph_for(value, *after, share_of(bytes, held_share));
      int64_t saved = bytes;
      for (const size_t held : subgraph.held) saved -= usage_.bytes()[held];
      if (saved <= 0) continue;
      double seconds = only_moves && subgraph.remade.size() == 1 ? 0 : subgraph.seconds;
      for (const size_t chain : chains_joined_by(subgraph)) seconds += chain_share * chain_seconds_[chain];
      subgraph.price = seconds / (static_cast<double>(saved) * share);
      if (!best || subgraph.price < best->price) best = std::move(subgraph);
    }
    return best;
  }

  void choose(const Subgraph& subgraph) {
    const size_t value = subgraph.remade[0];
    chain_seconds_[value] = subgraph.seconds;
    for (const size_t chain : chains_joined_by(subgraph)) {
      chain_[chain] = value;
      chain_seconds_[value] += chain_seconds_[chain];
    }
    for (const size_t remade : subgraph.remade) {
      fate_[remade] = Fate::evicted;
      chain_[remade] = value;
    }
    for (const size_t held : subgraph.held) fate_[held] = Fate::held;
    for (const size_t source : subgraph.sources) used_by_[source].push_back(value);
  }

  const Ir& ir_;
  const Usage& usage_;
  size_t cut_;
  std::vector<double> excess_before_;
  /// For each value.
  std::vector<Fate> fate_;
  std::vector<size_t> chain_;
  std::vector<double> chain_seconds_;
  std::vector<std::vector<size_t>> used_by_;
  /// For each node before the cut; 0 until it is needed.
  std::vector<double> seconds_;
};

}  // namespace

bool is_unread_before(const Usage& usage, size_t value, size_t cut) {
  const Usage::Value& uses = usage.values()[value];
  const auto writes_nothing_else = [&](size_t writer) { return usage.steps()[writer].writes.size() == 1; };
  return std::ranges::lower_bound(uses.users, cut) - uses.users.begin() == std::ssize(uses.writers) &&
         std::ranges::all_of(uses.writers, writes_nothing_else);
}

std::vector<Eviction> rank_evictions(const Ir& ir, const Usage& usage, size_t cut,
                                     const std::vector<int64_t>& excess, int64_t least_bytes) {
  return Ranking(ir, usage, cut, excess).run(least_bytes);
}

}  // namespace snug::detail
