#include "planner/host_search.h"

#include <span>
#include <utility>

#include "core/labels.h"
#include "ir/live_bytes.h"
#include "planner/nested.h"
#include "planner/squeeze.h"

namespace snug::detail {
namespace {

// The shares of the room that temporaries are squeezed into. State and copies in flight get the rest.
constexpr std::array temporaries_shares = {2.0, 1.0, 0.5, 0.25};
// The shares of it that are kept for copies in flight.
constexpr std::array reserves = {0.0, 1.0 / 32, 1.0 / 16, 1.0 / 8, 1.0 / 4};
// Memory counts mostly at the step's peak, or equally at all times.
constexpr std::array weights_of_time = {0.1, 1.0};
// A node may span these shares of it, in state and in all. Smaller parts leave more for state that stays.
constexpr double state_in_a_node = 1.0 / 16, all_in_a_node = 0.5;
// A band of an image takes this share of it, as several are on their way at a time.
constexpr double band_share = 1.0 / 8;
// In the smallest plan, a node spans this share of what the largest did.
constexpr double finest_split = 1.0 / 8;
// How often the gaps between buffers may push a plan over the budget. Each time costs a placement.
constexpr int most_corrections = 8;
constexpr double first_margin = 1.0 / 256;
// So many of the most promising plans are placed.
constexpr size_t most_realised = 4;
// The smallest room within a host budget is found to this share.
constexpr double room_precision = 1.0 / 64;

Measure measure_for(const PlannedStep& step, PlannedBuffer::Role role, const Appearances& appearances) {
  int64_t count = 0, bytes = 0;
  std::optional<size_t> largest;
  const std::vector<PlannedBuffer>& buffers = step.plan.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].role != role) continue;
    ++count;
    bytes += buffers[i].bytes;
    if (!largest || buffers[i].bytes > buffers[*largest].bytes) largest = i;
  }
  const size_t example = largest.value();
  return {
      Measure::Kind::offload,
      fmt::format(role == PlannedBuffer::Role::host_state
                      ? fmt::runtime("Keeps {} of state in host memory, in {} tensors, such as the {} of {}.")
                      : fmt::runtime("Moves {} of temporaries to host memory while they are idle, in {} "
                                     "tensors, such as the {} of {}."),
                  format_bytes(bytes), count, appearances.of(step.storages[example]),
                  label_of(buffers[example].name, buffers[example].line))};
}

PlannedStep finish(const Draft& draft, const OffloadProblem& problem, const Residency& residency,
                   int64_t room) {
  PlannedStep step =
      placed(CopySchedule(problem, residency, room - residency.resident).apply(*draft.appearances), draft);
  std::vector<Measure>& measures = step.plan.measures;
  if (step.plan.host_state > 0)
    measures.push_back(measure_for(step, PlannedBuffer::Role::host_state, *draft.appearances));
  if (step.plan.host_arena > 0)
    measures.push_back(measure_for(step, PlannedBuffer::Role::host_temporary, *draft.appearances));
  return step;
}

}  // namespace

HostSearch::HostSearch(const PoolOptions& options, const Need& need, PlannedStep& plain)
    : options_(options), need_(need) {
  const auto need_with_arena = [&](int64_t arena) {
    const Plan& plan = plain.plan;
    const auto before = std::pair(plan.arena, plan.peak);
    std::tie(plain.plan.arena, plain.plan.peak) = std::pair(arena, plan.peak - plan.arena + arena);
    const int64_t bytes = need(plain);
    std::tie(plain.plan.arena, plain.plan.peak) = before;
    return bytes;
  };
  // With an arena that is larger than any other in the pool, what else it needs is the rest.
  const int64_t with_none = need_with_arena(0);
  outside_ = need_with_arena(with_none) - with_none;
  room_.shared_arena = with_none - outside_;
  for (const std::shared_ptr<Storage>& storage : plain.storages)
    outside_ -= storage && may_offload(*storage) ? arena_bytes(*storage) : 0;
  room_.bytes = std::min(options.budget, unlimited / 8) - outside_;
}

Ir HostSearch::streamable(const Draft& draft) const {
  // Loops that share a launch would need all their operands on the device at once.
  return with_short_scans_unrolled(joined(draft, options_, /*packs=*/false), *draft.appearances);
}

void HostSearch::add(const Draft& draft) {
  if (room_.bytes <= 0) return;
  const Spanned most{share_of(room_.bytes, state_in_a_node), share_of(room_.bytes, all_in_a_node)};
  const auto candidate = std::make_shared<const Candidate>(
      Candidate{draft, {with_large_nodes_split(streamable(draft), most, *draft.appearances), draft.limits}});
  for (const double weight : weights_of_time) {
    for (const double reserve : reserves) {
      const ResidencyOptions options{share_of(room_.bytes, reserve), weight};
      const Residency residency = choose_residency(candidate->problem, room_, options);
      if (residency.least_room > room_.bytes) return;
      const CopySchedule schedule(candidate->problem, residency, room_.bytes - residency.resident);
      offers_.push_back({candidate, options, schedule.expected_seconds(), residency.least_host});
    }
  }
}

void HostSearch::add_squeezed(const Draft& original, const Draft& reordered) {
  if (room_.bytes <= 0) return;
  const auto lean = [&](Draft draft) {
    draft.fixed = 0;
    return with_workspaces_under(std::move(draft), share_of(room_.bytes, workspace_share));
  };
  const Draft start = lean(reordered);
  add(start);
  if (!options_.fit || !options_.optimize) return;
  int64_t estimate = estimate_of(start);
  for (const double share : temporaries_shares) {
    const int64_t target = share_of(room_.bytes, share);
    if (estimate <= target) continue;
    const Draft smaller = squeezed(start, target, tile_prices[1]);
    const int64_t before = std::exchange(estimate, estimate_of(smaller));
    if (estimate >= before) break;
    add(smaller);
  }
  if (Draft in_bands = lean(original);
      estimate > room_.bytes &&
      band(in_bands, room_.bytes,
           {.largest_band = share_of(room_.bytes, band_share), .interleaves = false})) {
    reorder(in_bands);
    add(in_bands);
  }
}

std::optional<PlannedStep> HostSearch::realise(const Offer& offer) const {
  const auto& [draft, problem] = *offer.candidate;
  Room room = room_;
  ResidencyOptions options = offer.options;
  for (int correction = 0; correction < most_corrections; ++correction) {
    const Residency residency = choose_residency(problem, room, options);
    PlannedStep step = finish(draft, problem, residency, room.bytes);
    const int64_t excess = need_(step) - options_.budget;
    if (excess <= 0) return step;
    if (residency.least_room > room.bytes) break;
    // The gaps between buffers come out of the reserve first. A small change often gives the same plan again.
    const int64_t margin = share_of(room_.bytes, first_margin) << correction;
    const int64_t less = std::min(excess, margin) + margin + 1;
    room.bytes -= less;
    options.reserve = std::max<int64_t>(options.reserve - less, offer.options.reserve / 2);
  }
  return {};
}

void HostSearch::improve(std::optional<PlannedStep>& best) {
  std::vector<Offer> offers = std::exchange(offers_, {});
  std::erase_if(offers, [&](const Offer& offer) { return offer.least_host > options_.host_budget; });
  // Those with the least host memory come second under any host budget, so a remedy that names theirs works.
  for (const bool by_host : {false, true}) {
    if (by_host ? best.has_value() : need_.spares_host) continue;
    const auto rank = [&](const Offer& offer) {
      return std::tuple(by_host ? offer.least_host : 0, offer.seconds, offer.least_host);
    };
    std::ranges::stable_sort(offers, {}, rank);
    const auto same = [&](const Offer& a, const Offer& b) { return rank(a) == rank(b); };
    offers.erase(std::unique(offers.begin(), offers.end(), same), offers.end());
    for (const Offer& offer : std::span(offers).first(std::min(offers.size(), most_realised))) {
      if (best && (by_host || offer.seconds >= best->plan.expected_seconds)) break;
      std::optional<PlannedStep> step = realise(offer);
      if (step && need_.on_host(*step) <= options_.host_budget &&
          (!best || step->plan.expected_seconds < best->plan.expected_seconds))
        best = std::move(step);
    }
  }
}

std::optional<PlannedStep> HostSearch::smallest_of(const Draft& draft, int64_t most_room) const {
  Ir ir = streamable(draft);
  int64_t largest = 0;
  for (const Node& node : ir.nodes) largest = std::max(largest, spanned_by(node).all);
  const OffloadProblem problem(
      with_large_nodes_split(std::move(ir), {unlimited, share_of(largest, finest_split)}, *draft.appearances),
      draft.limits);
  const auto within_host_budget = [&](int64_t room) -> std::optional<PlannedStep> {
    const Residency residency =
        choose_residency(problem, {room, room_.shared_arena}, {0, weights_of_time.front()});
    if (residency.least_host > options_.host_budget) return {};
    PlannedStep step = finish(draft, problem, residency, 0);
    return need_.on_host(step) <= options_.host_budget ? std::optional(std::move(step)) : std::nullopt;
  };
  std::optional<PlannedStep> least = within_host_budget(0);
  if (least) return least;
  for (int64_t too_small = 0;
       most_room - too_small > std::max<int64_t>(share_of(most_room, room_precision), 1);) {
    const int64_t room = too_small + (most_room - too_small) / 2;
    std::optional<PlannedStep> step = within_host_budget(room);
    (step ? most_room : too_small) = room;
    if (step) least = std::move(step);
  }
  return least;
}

PlannedStep HostSearch::smallest(const std::vector<Draft>& drafts, PlannedStep other) const {
  const int64_t most_room = need_(other) - outside_;
  for (const Draft& draft : drafts) {
    if (std::optional<PlannedStep> step = smallest_of(draft, most_room); step && need_(*step) < need_(other))
      other = std::move(*step);
  }
  return other;
}

}  // namespace snug::detail
