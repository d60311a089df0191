// The kernels that hold a whole transform, or two rows of a split one, on a multiprocessor. A block keeps to
// neighbouring frames, so it fills its twiddle tables once and finds its channel's spectrum in L1.
#pragma once

#include "fft/kernels/real_transform.cuh"

namespace fft {

constexpr int frame_parts = is_split ? split_rows / 2 : 1;

// Two forward transforms double their results, and the inverse multiplies by the number of samples.
constexpr Real product_scale = Real{1} / (8 * half_size);

DEVICE Complex scaled(Complex a) { return {a.re * product_scale, a.im * product_scale}; }

// The block's share of a spectrum. Each frame's has half_size / 2 pairs.
DEVICE BinPair* spectrum_of(void* spectra, i64 channel) {
  return static_cast<BinPair*>(spectra) + channel * (half_size / 2) + blockIdx.x % frame_parts * (points / 2);
}

template <class Side>
DEVICE void read_frame(const RealTransform& transform, const Arguments& arguments, Frame frame,
                       Values& values) {
  FrameOf<Side>(arguments, frame).read(values, [&](int slot) { return transform.input_index(slot); });
}

template <class Side>
DEVICE void write_frame(const RealTransform& transform, const Arguments& arguments, Frame frame,
                        const Values& values) {
  FrameOf<Side>(arguments, frame).write(values, [&](int slot) { return transform.output_index(slot); });
}

// The block's two rows of a split frame are interleaved going in, and one after the other coming out.
DEVICE void read_rows(const RealTransform& transform, const Complex* matrix, Values& values) {
  const int first = transform.input_index(0);
  const Complex* mine = matrix + RealTransform::row(first % 2) * row_length + first / 2;
  UNROLL for (int slot = 0; slot < per_thread; ++slot) {
    values[slot] = mine[(transform.input_index(slot) - first) / 2];
  }
}

DEVICE void write_rows(const RealTransform& transform, Complex* matrix, const Values& values) {
  const int first = transform.output_index(0);
  UNROLL for (int slot = 0; slot < per_thread; ++slot) {
    const int ahead = transform.output_index(slot) - first;
    Complex* row = matrix + RealTransform::row(first / row_length + ahead / row_length) * row_length;
    (row + first % row_length)[ahead % row_length] = values[slot];
  }
}

// Calls work(index, wanted) for this team's frames. Teams of one warp have to stay in step, so at the end
// some repeat the last frame, unwanted.
template <class Work>
DEVICE void for_each_frame(Share share, Work work) {
  const int team = threadIdx.x / team_size % teams_per_block;
  const i64 end = end_of<frame_parts>(share);
  await_inputs();
#pragma unroll 1
  for (i64 first = begin_of<frame_parts>(share); first < end; first += teams_per_block) {
    const bool wanted = teams_per_block == 1 || first + team < end;
    work(wanted ? first + team : end - 1, wanted);
  }
}

// Reads the launch's frame `index`: from the tensor, or from what the column pass made of it.
template <class Side, u64 Batch, u64 Segments>
DEVICE void read_input(const RealTransform& transform, const Arguments& arguments, const Complex* scratch,
                       Share share, i64 index, Values& values) {
  if constexpr (is_split) {
    read_rows(transform, scratch + index * half_size, values);
  } else {
    read_frame<Side>(transform, arguments, frame_at<Batch, Segments>(share.first + index), values);
    // Smaller teams are many to a multiprocessor, and hide each other's waits.
    const i64 next = index + teams_per_block;
    if (team_size >= 256 && next < end_of<1>(share))
      FrameOf<Side>(arguments, frame_at<Batch, Segments>(share.first + next)).prefetch();
  }
}

// Transforms one kernel a frame, with the scale of the whole convolution folded in.
template <class Kernel>
DEVICE void make_spectra(const Arguments& arguments, const Complex* scratch, void* spectra, Share share) {
  const RealTransform transform;
  for_each_frame(share, [&](i64 index, bool wanted) {
    Values values;
    Bins bins;
    read_input<Kernel, 1, 1>(transform, arguments, scratch, share, index, values);
    transform.forward(values, bins);
    if (!wanted) return;
    BinPair* spectrum = spectrum_of(spectra, index);
    UNROLL for (int slot = 0; slot < pairs_per_thread; ++slot) {
      spectrum[transform.pair_index(slot)] = {scaled(bins[slot].low), scaled(bins[slot].high)};
    }
  });
}

// Load, transform, multiply, invert, store. `spectra` starts at the channel of the launch's first frame.
template <class Signal, class Output, u64 Batch, u64 Segments, bool Correlate>
DEVICE void filter(const Arguments& arguments, Complex* scratch, void* spectra, Share share) {
  const RealTransform transform;
  const u64 first_channel = frame_at<Batch, Segments>(share.first).channel;
  for_each_frame(share, [&](i64 index, bool wanted) {
    const Frame frame = frame_at<Batch, Segments>(share.first + index);
    Values values;
    Bins bins;
    read_input<Signal, Batch, Segments>(transform, arguments, scratch, share, index, values);
    if constexpr (!is_split) FrameOf<Output>(arguments, frame).prefetch();
    transform.forward(values, bins);
    const BinPair* spectrum = spectrum_of(spectra, frame.channel - first_channel);
    UNROLL for (int slot = 0; slot < pairs_per_thread; ++slot) {
      bins[slot] = transform.product<Correlate>(slot, bins[slot], spectrum[transform.pair_index(slot)]);
    }
    transform.inverse(bins, values);
    if constexpr (is_split) {
      write_rows(transform, scratch + index * half_size, values);
    } else if (wanted) {
      write_frame<Output>(transform, arguments, frame, values);
    }
  });
}

// A kernel's gradient: the correlations of a channel's frames, summed in registers as spectra so that one
// inverse transform serves them all. A channel's terms are dealt to Sums teams, each of which writes its own
// sum. With no atomics, the result is the same in every run.
template <class Signal, class Kernel, class Output, u64 Batch, u64 Segments, u64 Sums>
DEVICE void sum_correlations(const Arguments& arguments, Complex* /*scratch*/, void* /*spectra*/,
                             Share share) {
  constexpr u64 terms = Batch * Segments;
  const RealTransform transform;
  for_each_frame(share, [&](i64 index, bool wanted) {
    const Frame sum = frame_at<Sums, 1>(share.first + index);
    Values values;
    Bins totals = {};
#pragma unroll 1
    for (u64 first = 0; first < terms; first += Sums) {
      const u64 term = first + sum.batch;
      const bool counted = terms % Sums == 0 || term < terms;
      const Frame frame = frame_at<Batch, Segments>(sum.channel * terms + (counted ? term : 0));
      Bins signal, kernel;
      read_frame<Signal>(transform, arguments, frame, values);
      FrameOf<Kernel>(arguments, frame).prefetch();
      transform.forward(values, signal);
      read_frame<Kernel>(transform, arguments, frame, values);
      if (term + Sums < terms) {
        FrameOf<Signal>(arguments, frame_at<Batch, Segments>(sum.channel * terms + term + Sums)).prefetch();
      }
      transform.forward(values, kernel);
      if (!counted) continue;
      UNROLL for (int slot = 0; slot < pairs_per_thread; ++slot) {
        const BinPair product = transform.product<true>(slot, signal[slot], kernel[slot]);
        totals[slot] = {totals[slot].low + product.low, totals[slot].high + product.high};
      }
    }
    transform.inverse(totals, values);
    UNROLL for (int slot = 0; slot < per_thread; ++slot) values[slot] = scaled(values[slot]);
    if (wanted) write_frame<Output>(transform, arguments, sum, values);
  });
}

// Adds up the Sums rows that sum_correlations left for each channel, one thread to an element.
template <class Output, u64 Sums>
DEVICE void add_sums(const Arguments& arguments, const Real* sums, u64 elements) {
  constexpr u64 length = Output::placement.length;
  const u64 index = u64(blockIdx.x) * block_threads + threadIdx.x, channel = index / length;
  await_inputs();
  if (index >= elements) return;
  Vec<Real, 1> total = {};
#pragma unroll 16
  for (u64 sum = 0; sum < Sums; ++sum) total[0] += sums[(channel * Sums + sum) * length + index % length];
  Output(arguments, channel, 0).result.write(index % length, total);
}

}  // namespace fft
