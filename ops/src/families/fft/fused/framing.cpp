#include "fft/fused/framing.h"

#include "fft/fused/schedule.h"

namespace snug::fourier {
namespace {

/// The time for a sample, in tenths of the least. Longer transforms have more stages and leave a
/// multiprocessor fewer blocks to choose from, and split ones cross memory three times.
int64_t cost_per_sample(int64_t size) {
  if (size <= 8192) return 10;
  if (size <= 32768) return size == 16384 ? 12 : 15;
  return 30;
}

/// The whole convolution in one frame of `size`, if it fits.
std::optional<Framing> single_frame(const Convolution& convolution, const Lengths& lengths, int64_t size) {
  const bool fits =
      convolution.periodic ? size == lengths.signal : size >= convolution.alias_free_size(0, lengths);
  if (!fits) return {};
  Framing framing{size, 1, {lengths.signal}, {lengths.kernel}, {lengths.output}};
  Placement& shifted = convolution.correlates ? framing.signal : framing.output;
  shifted.begin = convolution.offsets[0];
  shifted.end += shifted.begin;
  shifted.shift = -shifted.begin;
  return framing;
}

/// The samples by which frames overlap for so many taps. An even number lets pairs move together.
int64_t overlap_for(int64_t taps) { return round_up(taps - 1, 2); }

std::optional<Framing> overlap_save(const Convolution& convolution, const Lengths& lengths, int64_t size) {
  const int64_t overlap = overlap_for(lengths.kernel);
  const int64_t step = size - overlap;
  if (step <= 0) return {};
  // Wrap-around spoils the start of a convolution, and the end of a correlation.
  const int64_t spoilt = convolution.correlates ? 0 : overlap;
  const int64_t shift = convolution.correlates ? -convolution.offsets[0] : convolution.offsets[0] - overlap;
  return Framing{size,
                 ceil_div(lengths.output, step),
                 {lengths.signal, shift, step, 0, size, convolution.periodic},
                 {lengths.kernel},
                 {lengths.output, -spoilt, step, spoilt, spoilt + step}};
}

std::optional<Framing> segmented_sum(const Convolution& correlation, const Lengths& lengths, int64_t size) {
  const int64_t step = size - overlap_for(lengths.output);
  if (step <= 0) return {};
  return Framing{size,
                 ceil_div(lengths.kernel, step),
                 {lengths.signal, -correlation.offsets[0], step, 0, size, correlation.periodic},
                 {lengths.kernel, 0, step, 0, step},
                 {lengths.output}};
}

using Framer = std::optional<Framing> (*)(const Convolution&, const Lengths&, int64_t size);

std::optional<Framing> cheapest(const Convolution& convolution, const Lengths& lengths, int64_t largest,
                                Framer in_segments) {
  const auto cost = [](const Framing& framing) {
    return static_cast<double>(framing.segments) *
           static_cast<double>(framing.size * cost_per_sample(framing.size));
  };
  std::optional<Framing> best;
  for (int64_t size = smallest_size; size <= largest; size *= 2) {
    const std::optional<Framing> whole = single_frame(convolution, lengths, size);
    const std::optional<Framing> framing = whole ? whole : in_segments(convolution, lengths, size);
    // Below this size a team is too small to use whole memory accesses, so it is only for short rows.
    constexpr int64_t efficient_size = 256;
    if (!framing || (size < efficient_size && framing->segments > 1)) continue;
    if (!best || cost(*framing) <= cost(*best)) best = framing;
  }
  // Frames that nearly all overlap would cost more than a larger transform on another path.
  constexpr int64_t least_useful_share = 4;
  if (best && best->segments > 1 && best->signal.step * least_useful_share < best->size) return {};
  return best;
}

}  // namespace

std::optional<Framing> frame_filter(const Convolution& convolution, const Lengths& lengths, int64_t largest) {
  return cheapest(convolution, lengths, largest, overlap_save);
}

std::optional<Framing> frame_sum(const Convolution& correlation, const Lengths& lengths, int64_t largest) {
  return cheapest(correlation, lengths, largest, segmented_sum);
}

}  // namespace snug::fourier
