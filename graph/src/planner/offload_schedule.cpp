// Places the copies between the two memories among a step's nodes.

#include <cmath>
#include <numeric>
#include <utility>

#include "planner/link.h"
#include "planner/offload.h"

namespace snug::detail {
namespace {

// A copy gets this many times its expected time to hide in, as a link may be slower than the model's.
constexpr double margin = 2;
// The most copies in flight in one direction. It keeps the link busy, and scheduling near-linear.
constexpr size_t deepest_queue = 64;
// A visit is compared with this many earlier writes, and is taken to overlap the others.
constexpr size_t most_compared = 256;

Tensor bytes_in(const std::shared_ptr<Storage>& storage, const ByteRange& range, int64_t origin) {
  return {storage, u8, {{range.size()}, {1}, range.first - origin}};
}

}  // namespace

CopySchedule::CopySchedule(const OffloadProblem& problem, const Residency& residency, int64_t arena)
    : problem_(problem), residency_(residency), live_(residency.live) {
  for (const Offloadable& owner : residency.on_host) add_trips(owner);
  for (size_t trip = 0; trip < trips_.size(); ++trip) {
    if (trips_[trip].fetches) fetches_.push_back(trip);
    if (trips_[trip].stores) stores_.push_back(trip);
  }
  std::ranges::stable_sort(fetches_, {}, [&](size_t trip) { return trips_[trip].visit.first; });
  std::ranges::stable_sort(stores_, {}, [&](size_t trip) { return trips_[trip].visit.last; });

  // Stores get half of the free room first, and afterwards whatever the fetches have left.
  std::vector<int64_t> limits = live_;
  for (int64_t& limit : limits) limit = std::midpoint(limit, arena);
  delay_waits(limits, /*are_fetches_placed=*/false);
  hoist_fetches(arena);
  std::ranges::fill(limits, arena);
  delay_waits(limits, /*are_fetches_placed=*/true);
}

void CopySchedule::add_trips(const Offloadable& owner) {
  const bool is_kept = is_state(*owner.storage);
  std::vector<size_t> writes;
  for (const auto& [first, visit] : owner.visits) {
    Trip trip{.owner = &owner, .visit = visit, .fetch_slot = first, .wait_slot = visit.last + 1};
    bool has_values = is_kept;
    for (size_t i = writes.size(); i-- > 0 && !trip.follows;) {
      const Trip& earlier = trips_[writes[i]];
      if (writes.size() - i <= most_compared && !earlier.visit.written.overlaps(visit.range)) continue;
      has_values = true;
      if (earlier.stores) trip.follows = writes[i];
      if (!earlier.visit.is_in_place) continue;
      trip.earliest = std::max(trip.earliest, earlier.visit.last + 1);
      // Such a write has waited for all the stores that it overlaps.
      if (earlier.visit.range.contains(visit.range)) break;
    }
    trip.fetches = !visit.is_in_place && has_values && visit.range.size() > 0 &&
                   !visit.overwritten.contains(visit.range);
    trip.stores =
        !visit.is_in_place && visit.written.size() > 0 && (is_kept || first != owner.visits.rbegin()->first);
    if (visit.written.size() > 0) writes.push_back(trips_.size());
    trips_.push_back(trip);
  }
}

void CopySchedule::delay_waits(const std::vector<int64_t>& limits, bool are_fetches_placed) {
  const std::vector<double>& starts = problem_.starts;
  std::vector<size_t> latest(trips_.size(), problem_.ir.nodes.size());
  for (const Trip& trip : trips_) {
    if (!trip.follows || !(trip.fetches || trip.visit.is_in_place)) continue;
    // The store and the fetch that follows it share the time between them.
    const size_t slot = are_fetches_placed || !trip.fetches
                            ? trip.fetch_slot
                            : std::midpoint(trips_[*trip.follows].visit.last + 1, trip.visit.first);
    latest[*trip.follows] = std::min(latest[*trip.follows], slot);
  }
  std::vector<size_t> wanted;
  double end = 0;
  for (const size_t store : stores_) {
    const Trip& trip = trips_[store];
    end = std::max(end, starts[trip.visit.last + 1]) + margin * link_seconds(trip.visit.written.size());
    wanted.push_back(std::min<size_t>(std::ranges::lower_bound(starts, end) - starts.begin(), latest[store]));
    for (size_t slot = trip.visit.last + 1; slot < trip.wait_slot; ++slot)
      live_[slot] -= trip.visit.staged_bytes();
  }
  // The link takes them in order, so to wait for one is to wait for all before it.
  for (size_t i = wanted.size(); i-- > 1;) wanted[i - 1] = std::min(wanted[i - 1], wanted[i]);

  // For the same reason, room is made by waiting for the oldest.
  size_t oldest = 0, next = 0;
  int64_t in_flight = 0;
  for (size_t slot = 0; slot < starts.size(); ++slot) {
    for (; next < stores_.size() && trips_[stores_[next]].visit.last < slot; ++next)
      in_flight += trips_[stores_[next]].visit.staged_bytes();
    for (; oldest < next && (wanted[oldest] <= slot || next - oldest > deepest_queue ||
                             live_[slot] + in_flight > limits[slot]);
         ++oldest) {
      trips_[stores_[oldest]].wait_slot = slot;
      in_flight -= trips_[stores_[oldest]].visit.staged_bytes();
    }
    if (slot < live_.size()) live_[slot] += in_flight;
  }
}

void CopySchedule::hoist_fetches(int64_t arena) {
  const std::vector<double>& starts = problem_.starts;
  // From the back: the latest time at which each can start, if none is to be late.
  std::vector<double> deadlines(fetches_.size() + 1, HUGE_VAL);
  for (size_t i = fetches_.size(); i-- > 0;) {
    const Visit& visit = trips_[fetches_[i]].visit;
    deadlines[i] =
        std::min(deadlines[i + 1], starts[visit.first]) - margin * link_seconds(visit.range.size());
  }
  size_t previous = 0;
  for (size_t i = 0; i < fetches_.size(); ++i) {
    Trip& trip = trips_[fetches_[i]];
    // They stay in the order of their uses, as the link takes them one after another.
    size_t earliest = std::max({previous, trip.earliest, trip.follows ? trips_[*trip.follows].wait_slot : 0});
    if (i >= deepest_queue) earliest = std::max(earliest, trips_[fetches_[i - deepest_queue]].visit.first);
    const int64_t bytes = trip.visit.staged_bytes();
    size_t& slot = trip.fetch_slot;
    while (slot > earliest && starts[slot] > deadlines[i] && live_[slot - 1] + bytes <= arena)
      live_[--slot] += bytes;
    previous = slot;
  }
}

std::vector<std::vector<CopySchedule::Event>> CopySchedule::events() const {
  std::vector<std::vector<Event>> slots(problem_.starts.size());
  // Staging buffers are freed before others are taken.
  for (const size_t trip : stores_)
    slots[trips_[trip].visit.last + 1].push_back({trip, Direction::store, false});
  for (const size_t trip : stores_) slots[trips_[trip].wait_slot].push_back({trip, Direction::store, true});
  for (const size_t trip : fetches_)
    slots[trips_[trip].fetch_slot].push_back({trip, Direction::fetch, false});
  for (const size_t trip : fetches_)
    slots[trips_[trip].visit.first].push_back({trip, Direction::fetch, true});
  return slots;
}

double CopySchedule::expected_seconds() const {
  Timeline timeline;
  std::vector<double> ends(trips_.size());
  const std::vector<std::vector<Event>> slots = events();
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slot > 0) timeline.run(problem_.starts[slot] - problem_.starts[slot - 1]);
    for (const auto& [trip, direction, is_wait] : slots[slot]) {
      const Visit& visit = trips_[trip].visit;
      if (is_wait) {
        timeline.wait_until(ends[trip]);
      } else {
        ends[trip] =
            timeline.start(direction, (direction == Direction::fetch ? visit.range : visit.written).size());
      }
    }
  }
  for (const Trip& trip : trips_) timeline.run(trip.visit.is_in_place ? trip.visit.seconds_in_place : 0);
  return timeline.now();
}

Ir CopySchedule::apply(Appearances& appearances) const {
  Ir ir = problem_.ir;
  const std::vector<Node> nodes = std::exchange(ir.nodes, {});
  for (const Offloadable& owner : residency_.on_host) ir.on_host.insert(owner.storage.get());
  std::vector<std::shared_ptr<Storage>> staged(trips_.size());
  std::vector<std::vector<size_t>> beginning(nodes.size());
  for (size_t trip = 0; trip < trips_.size(); ++trip) {
    const auto& [storage, visits] = *trips_[trip].owner;
    const Visit& visit = trips_[trip].visit;
    beginning[visit.first].push_back(trip);
    if (visit.is_in_place) continue;
    const int64_t bytes = visit.range.end - visit.origin();
    Spec spec = appearances.of(storage);
    if (bytes != storage->bytes()) spec.shape = {bytes / itemsize(spec.dtype)};
    staged[trip] = appearances.derive(storage, bytes, spec);
  }

  StorageMap<size_t> current;
  const auto stage = [&](const Tensor& t) {
    const auto found = current.find(t.storage().get());
    if (found == current.end() || !staged[found->second]) return t;
    Layout layout = t.layout();
    layout.offset -= trips_[found->second].visit.origin() / itemsize(t.dtype());
    return Tensor(staged[found->second], t.dtype(), std::move(layout));
  };
  std::vector<Node> started(trips_.size());
  const std::vector<std::vector<Event>> slots = events();
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    for (const auto& [trip, direction, is_wait] : slots[slot]) {
      if (is_wait) {
        ir.nodes.push_back(LinkCopy::wait_for(started[trip]));
        continue;
      }
      const Visit& visit = trips_[trip].visit;
      const bool fetches = direction == Direction::fetch;
      const ByteRange& range = fetches ? visit.range : visit.written;
      const Tensor on_host = bytes_in(trips_[trip].owner->storage, range, 0);
      const Tensor on_device = bytes_in(staged[trip], range, visit.origin());
      ir.nodes.push_back(started[trip] = LinkCopy::start(direction, fetches ? on_device : on_host,
                                                         fetches ? on_host : on_device,
                                                         nodes[fetches ? visit.first : visit.last].line));
    }
    if (slot == nodes.size()) break;
    for (const size_t trip : beginning[slot]) current[trips_[trip].owner->storage.get()] = trip;
    transform_operands(ir.nodes.emplace_back(nodes[slot]), stage);
  }
  return ir;
}

}  // namespace snug::detail
