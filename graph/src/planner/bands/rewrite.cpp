// Writes the nodes of a wavefront. A band of a temporary is a storage of its own, which starts with a copy of
// the halo that the round before left.

#include <utility>

#include "planner/bands/wavefront.h"
#include "planner/parts.h"

namespace snug::detail {
namespace {

/// Where nodes go: into the step, or into the body of a loop.
struct Sink {
  std::vector<Node> nodes;
  std::optional<Repeater> repeater;

  /// A view from outside the round.
  Tensor outer(const Tensor& t, int64_t shift) { return repeater ? (*repeater)(t, shift) : t; }
};

/// A temporary that exists as bands.
class BandedValue {
 public:
  /// Holds that range of each period.
  struct Band {
    std::shared_ptr<Storage> storage;
    ByteRange range;
    int64_t offset = 0;
    /// For one that outlives a round of a loop: how far it moves in each.
    std::optional<int64_t> shift;

    friend bool operator==(const Band&, const Band&) = default;
  };

  BandedValue(const Node& writer, const Wavefront& wavefront, const Slots* slots, Appearances& appearances)
      : whole_(writer.outputs[0]),
        line_(writer.line),
        period_(wavefront.banding.periods.at(whole_.storage().get())),
        pace_(std::min(wavefront.pace.bytes.at(whole_.storage().get()), period_)),
        slots_(slots),
        appearances_(appearances) {}

  bool stores_late() const { return slots_ != nullptr && slots_->stores_late; }

  /// Makes the band that the round's writers fill.
  void open(const Round::Stretch& stretch, int64_t number, Sink& sink) {
    const bool is_slot = slots_ != nullptr && !stores_late() && slot(number).range.contains(stretch.held);
    const Band band = is_slot ? slot(number) : make(stretch.held);
    fill(band, {stretch.held.first, stretch.start}, sink);
    bands_.push_back(band);
  }

  /// Fills the round's slot, unless the writers have.
  void store(int64_t number, Sink& sink) const {
    if (slots_ == nullptr || number * pace_ >= period_ || bands_.back() == slot(number)) return;
    fill(slot(number), {number * pace_, std::min((number + 1) * pace_, period_)}, sink);
  }

  /// The halo waits in a storage of its own, so that the latest band can be freed.
  void keep_halo(const ByteRange& halo, Sink& sink) {
    if (halo.size() > 0) bands_.push_back(gather(halo, sink));
  }

  /// Each round of a loop finds its halo in the same storage, and leaves the next one there.
  void enter_loop(const ByteRange& halo, Sink& before) {
    if (halo.size() == 0) return bands_.clear();
    const Band latest = bands_.back();
    bands_ = {latest.range == halo && !latest.shift ? latest : gather(halo, before)};
    bands_[0].shift = 0;
  }
  void pass_halo_on(const ByteRange& halo, Sink& body) {
    if (halo.size() == 0) return;
    Band carry = bands_.front();
    carry.range = moved(halo, 1);
    fill(carry, carry.range, body);
  }
  void leave_loop(const ByteRange& halo, int64_t repeats) {
    bands_.resize(halo.size() > 0 ? 1 : 0);
    for (Band& carry : bands_) carry = {carry.storage, moved(halo, repeats)};
  }

  /// From here on it is read from its slots.
  void close() {
    bands_.clear();
    is_in_slots_ = slots_ != nullptr;
  }

  /// Where the next slot begins, if the range would have to be gathered from two.
  std::optional<int64_t> seam_in(const ByteRange& range) const {
    const int64_t seam = (range.first / pace_ + 1) * pace_;
    return is_in_slots_ && seam < range.end && range.end <= seam + pace_ ? std::optional(seam) : std::nullopt;
  }

  /// One that has all of the range, which may take a copy.
  Band holding(const ByteRange& range, Sink& sink) const {
    const std::optional<Band> found = find(range);
    return found ? *found : gather(range, sink);
  }

  Tensor view_in(const Band& band, const Tensor& t, Sink& sink) const {
    const int64_t period = period_ / size(), length = band.range.size() / size();
    Layout layout = t.layout();
    for (int64_t& stride : layout.strides) stride = stride % period == 0 ? stride / period * length : stride;
    layout.offset =
        layout.offset / period * length + layout.offset % period + (band.offset - band.range.first) / size();
    const Tensor view(band.storage, t.dtype(), std::move(layout));
    return band.shift ? sink.outer(view, *band.shift) : view;
  }

 private:
  int64_t size() const { return itemsize(whole_.dtype()); }
  int64_t periods() const { return whole_.storage()->bytes() / period_; }
  ByteRange moved(const ByteRange& range, int64_t rounds) const {
    return {range.first + rounds * pace_, range.end + rounds * pace_};
  }

  Band slot(int64_t number) const {
    return {slots_->storage, moved({0, pace_}, number), slots_->offset + number * slots_->stride,
            slots_->stride};
  }

  Band make(const ByteRange& range) const {
    const Spec spec{{periods(), range.size() / size()}, whole_.dtype()};
    return {appearances_.derive(whole_.storage(), periods() * range.size(), spec), range};
  }

  /// The latest that has all of the range.
  std::optional<Band> find(const ByteRange& range) const {
    const auto has_it = [&](const Band& band) { return band.range.contains(range); };
    const auto found = std::find_if(bands_.rbegin(), bands_.rend(), has_it);
    if (found != bands_.rend()) return *found;
    if (is_in_slots_ && has_it(slot(range.first / pace_))) return slot(range.first / pace_);
    return {};
  }

  Band gather(const ByteRange& range, Sink& sink) const {
    Band band = make(range);
    fill(band, range, sink);
    return band;
  }

  void fill(const Band& band, const ByteRange& range, Sink& sink) const {
    for (int64_t first = range.first; first < range.end;) {
      const Band source = find({first, first + 1}).value();
      const int64_t end = std::min(range.end, source.range.end);
      const Tensor part =
          whole_.with_layout({{periods(), (end - first) / size()}, {period_ / size(), 1}, first / size()});
      const Tensor from = view_in(source, part, sink);
      sink.nodes.push_back(transfer_node(view_in(band, part, sink), from, /*adds=*/false, line_));
      first = end;
    }
  }

  Tensor whole_;
  SourceLine line_;
  int64_t period_;
  int64_t pace_;
  const Slots* slots_;
  Appearances& appearances_;
  /// Those of the phase that writes it, the latest last. In a loop the first is the halo, if it has one.
  std::vector<Band> bands_;
  bool is_in_slots_ = false;
};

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
    bool has_begun = false;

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
    Member& member = members_[index];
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
                !std::exchange(member.has_begun, true), appearances_, sink.nodes);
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
