#pragma once

#include "planner/bands/wavefront.h"

// A band of a temporary is a storage of its own, which starts with a copy of the halo that the round before
// left.

namespace snug::detail {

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

}  // namespace snug::detail
