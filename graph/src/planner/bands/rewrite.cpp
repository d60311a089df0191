// Writes the nodes of a wavefront.

#include <utility>

#include "planner/bands/banded_value.h"
#include "planner/parts.h"

namespace snug::detail {
namespace {

class Rewriter {
 public:
  Rewriter(const Draft& draft, const Wavefront& wavefront, const StorageMap<Slots>& slots,
           const std::function<Ir(Ir)>& optimize)
      : ir_(draft.ir),
        appearances_(*draft.appearances),
        wavefront_(wavefront),
        slots_(slots),
        optimize_(optimize) {}

  std::vector<Node> run() && {
    for (const Phase& phase : wavefront_.phases) {
      for (const size_t position : phase.before) step_.nodes.push_back(ir_.nodes[position]);
      if (!phase.banded.empty()) write_phase(phase);
      for (const size_t position : phase.after) step_.nodes.push_back(ir_.nodes[position]);
    }
    return std::move(step_.nodes);
  }

 private:
  struct Member {
    const Sweep& sweep;
    /// With its total widened, if its bands add up.
    Node total;
    /// Null unless its result is banded.
    BandedValue* result = nullptr;
    bool is_first_writer = false;
    bool is_last_writer = false;

    const Round::Stretch& stretch_in(const Round& round) const {
      return round.stretches.at(sweep.node.outputs[0].storage().get());
    }
    ByteRange halo_in(const Round& round) const {
      const auto& [held, start] = stretch_in(round);
      return held.size() > 0 ? ByteRange{held.first, start} : ByteRange();
    }
  };

  void list_members(const Phase& phase, std::vector<Node>& roundings) {
    members_.clear();
    StorageMap<size_t> last_writers;
    for (const size_t position : phase.banded) {
      const Sweep& sweep = wavefront_.banding.sweeps.at(position);
      Member& member = members_.emplace_back(Member{sweep, sweep.node});
      if (!sweep.output_axis) widen_totals(member.total, appearances_, roundings);
      const Storage* const output = sweep.node.outputs[0].storage().get();
      if (!wavefront_.banding.periods.contains(output)) continue;
      const Slots* const slots = slots_.contains(output) ? &slots_.at(output) : nullptr;
      const auto [entry, is_new] = values_.try_emplace(output, sweep.node, wavefront_, slots, appearances_);
      member.result = &entry->second;
      member.is_first_writer = is_new;
      last_writers[output] = members_.size() - 1;
    }
    for (const auto& [storage, last] : last_writers) members_[last].is_last_writer = true;
  }

  void write_phase(const Phase& phase) {
    std::vector<Node> roundings;
    list_members(phase, roundings);
    for (auto round = phase.rounds.begin(); round != phase.rounds.end(); ++round) {
      step_.nodes.push_back(fusion_barrier());
      if (round->repeats > 1) {
        write_loop(*round);
      } else {
        write_round(*round, round + 1 != phase.rounds.end() ? &round[1] : nullptr, step_);
      }
    }
    for (const Member& member : members_) {
      if (member.is_last_writer) member.result->close();
    }
    step_.nodes.push_back(fusion_barrier());
    step_.nodes.insert(step_.nodes.end(), roundings.begin(), roundings.end());
  }

  void write_loop(const Round& round) {
    for (const Member& member : members_) {
      if (member.is_last_writer) member.result->enter_loop(member.halo_in(round), step_);
    }
    Sink body;
    Repeater& repeater = body.repeater.emplace(round.repeats, appearances_);
    write_round(round, nullptr, body);
    step_.nodes.push_back(std::move(repeater).finish("bands", std::move(body.nodes), optimize_));
    for (const Member& member : members_) {
      if (member.is_last_writer) member.result->leave_loop(member.halo_in(round), round.repeats);
    }
  }

  void write_round(const Round& round, const Round* next, Sink& sink) {
    // A halo is saved after the next has been fetched, so that the two copies can share a launch.
    std::vector<const Member*> unsaved;
    const auto save_halos = [&] {
      for (const Member* member : std::exchange(unsaved, {})) {
        if (round.repeats > 1) member->result->pass_halo_on(member->halo_in(round), sink);
        if (next != nullptr) member->result->keep_halo(member->halo_in(*next), sink);
      }
    };
    for (size_t i = 0; i < members_.size(); ++i) {
      Member& member = members_[i];
      if (round.bands[i].op) {
        if (member.is_first_writer) member.result->open(member.stretch_in(round), round.number, sink);
        save_halos();
        for (const Node& piece : pieces_of(round, i)) write_band(piece, round, i, sink);
        if (member.is_last_writer) unsaved.push_back(&member);
      }
      if (member.is_last_writer && !member.result->stores_late()) member.result->store(round.number, sink);
    }
    save_halos();
    for (const Member& member : members_) {
      if (member.is_last_writer && member.result->stores_late()) member.result->store(round.number, sink);
    }
  }

  /// A node that runs ahead of its readers reads two slots. If it has no halos, as a norm's last pass has
  /// none, it runs on each where it lies.
  std::vector<Node> pieces_of(const Round& round, size_t index) const {
    const Node& band = round.bands[index];
    const Sweep& sweep = members_[index].sweep;
    if (!is_pointwise(sweep.node)) return {band};
    const auto [first, end] = round.positions[index];
    for (const Tensor& t : band.inputs) {
      const auto value = values_.find(t.storage().get());
      if (value == values_.end()) continue;
      const ByteRange range = wavefront_.range_of(band, *t.storage());
      const std::optional<int64_t> seam = value->second.seam_in(range);
      const int64_t pitch = range.size() / (end - first);
      if (!seam || pitch * (end - first) != range.size() || (*seam - range.first) % pitch != 0) continue;
      const int64_t middle = first + (*seam - range.first) / pitch;
      // With index maps a piece is another loop, whose operands may not be those of the round's shifts.
      std::vector<Node> pieces = {sweep.band(first, middle), sweep.band(middle, end)};
      if (pieces[0].op == band.op) return pieces;
    }
    return {band};
  }

  void write_band(const Node& on_wholes, const Round& round, size_t index, Sink& sink) {
    const Member& member = members_[index];
    Node band = on_wholes;
    StorageMap<BandedValue::Band> bands;
    size_t operand = 0;
    transform_operands(band, [&](const Tensor& t) {
      const int64_t shift = sink.repeater ? round.shifts[index][operand++] : 0;
      const auto value = values_.find(t.storage().get());
      if (value == values_.end()) return sink.outer(t, shift);
      const auto [entry, is_new] = bands.try_emplace(value->first);
      if (is_new) entry->second = value->second.holding(wavefront_.range_of(on_wholes, *t.storage()), sink);
      return value->second.view_in(entry->second, t, sink);
    });
    if (sink.repeater) band = sink.repeater->with_moving_iotas(band, round.shifts[index], step_.nodes);
    Node total = member.total;
    if (!member.sweep.output_axis) total.outputs[0] = sink.outer(total.outputs[0], 0);
    append_part(std::move(band), member.sweep.node, member.sweep.output_axis ? nullptr : &total,
                /*is_first=*/round.positions[index].first == 0, appearances_, sink.nodes);
  }

  const Ir& ir_;
  Appearances& appearances_;
  const Wavefront& wavefront_;
  const StorageMap<Slots>& slots_;
  const std::function<Ir(Ir)>& optimize_;
  StorageMap<BandedValue> values_;
  /// Of the current phase.
  std::vector<Member> members_;
  Sink step_;
};

}  // namespace

std::vector<Node> in_bands(const Draft& draft, const Wavefront& wavefront, const StorageMap<Slots>& slots,
                           const std::function<Ir(Ir)>& optimize) {
  return Rewriter(draft, wavefront, slots, optimize).run();
}

}  // namespace snug::detail
