#include "fft/fused/filter_launch.h"

#include <algorithm>

namespace snug::fourier {
namespace {

/// Of spectra, and of a split transform's frames. Past this, larger tiles save no more launches worth having.
constexpr int64_t largest_tile = 64_MiB;

/// How many spectra and how many split frames a workspace holds.
struct Tiling {
  int64_t spectra;
  int64_t frames;
};

Tiling tile(const Filter& filter, bool is_split, int64_t bytes) {
  const int64_t room = bytes / filter.frame_bytes();
  const int64_t most = std::max<int64_t>(1, largest_tile / filter.frame_bytes());
  const int64_t channels = filter.order.channels();
  const auto share = [&](int64_t left, int64_t wanted) {
    return std::clamp<int64_t>(left, 1, std::min(most, wanted));
  };
  Tiling tiling{};
  if (filter.kernel && filter.signals) tiling.spectra = share(is_split ? room / 2 : room, channels);
  if (is_split)
    tiling.frames = share(room - tiling.spectra, checked_mul(channels, filter.frames_per_channel()));
  return tiling;
}

class FilterLaunch final : public Launch {
 public:
  FilterLaunch(const Filter& filter, int64_t split_rows, const Operands& operands, const Target& target)
      : bind_(operands),
        channels_(filter.order.channels()),
        frames_per_channel_(filter.frames_per_channel()),
        frame_bytes_(filter.frame_bytes()),
        spectra_slot_(filter.spectra_slot),
        has_kernels_(filter.kernel),
        has_signals_(filter.signals),
        tiling_(tile(filter, split_rows > 1, target.workspace)) {
    std::string sides;
    std::string counts;
    if (filter.kernel) sides += define_side("Kernel", *filter.kernel, filter.order);
    if (filter.signals) {
      sides += define_side("Signal", filter.signals->signal, filter.order);
      sides += define_side("Output", filter.signals->output, filter.order);
      counts = fmt::format("{}, {}", filter.order.batch(), filter.signals->segments);
    }

    PassSource rows(row_shape(filter.size, split_rows, filter.real), "rows", sides);
    if (filter.kernel) rows.add("fft_spectra", "make_spectra<Kernel>");
    if (filter.signals) {
      rows.add("fft_filter",
               fmt::format("filter<Signal, Output, {}, {}>", counts, filter.signals->correlates));
    }
    rows.compile(target);
    if (has_kernels_) make_spectra_ = rows.pass("fft_spectra");
    if (has_signals_) filter_ = rows.pass("fft_filter");
    if (split_rows == 1) return;

    PassSource columns(column_shape(filter.size, split_rows, filter.real), "columns", sides);
    if (has_kernels_) columns.add("fft_kernel_columns", "transform_columns<false, Kernel, 1, 1>");
    if (has_signals_) {
      columns.add("fft_signal_columns", fmt::format("transform_columns<false, Signal, {}>", counts));
      columns.add("fft_output_columns", fmt::format("transform_columns<true, Output, {}>", counts));
    }
    columns.compile(target);
    if (has_kernels_) kernel_columns_ = columns.pass("fft_kernel_columns");
    if (has_signals_) {
      signal_columns_ = columns.pass("fft_signal_columns");
      output_columns_ = columns.pass("fft_output_columns");
    }
  }

  void enqueue(const Addresses& at) const override {
    void* const held = !has_signals_ ? at.outputs[0] : has_kernels_ ? at.workspace : at.inputs[spectra_slot_];
    auto* const spectra = static_cast<std::byte*>(held);
    void* const scratch = static_cast<std::byte*>(at.workspace) + tiling_.spectra * frame_bytes_;
    const Arguments arguments = bind_(at);

    in_tiles(0, channels_, tiling_.spectra, [&](int64_t channel, int64_t channels) {
      // Runs `passes` over those channels' frames. Each is given the spectrum of its first frame.
      const auto run = [&](int64_t per_channel, std::initializer_list<const Pass*> passes) {
        in_tiles(channel * per_channel, channels * per_channel, tiling_.frames,
                 [&](int64_t first, int64_t count) {
                   std::byte* const spectrum = spectra + (first / per_channel - channel) * frame_bytes_;
                   for (const Pass* pass : passes) {
                     if (*pass) pass->enqueue(arguments, scratch, spectrum, first, count, at.stream);
                   }
                 });
      };
      run(1, {&kernel_columns_, &make_spectra_});
      run(frames_per_channel_, {&signal_columns_, &filter_, &output_columns_});
    });
  }

 private:
  /// Calls `run(first, count)` for tiles of nearly equal size, at most `most` unless that is 0.
  template <class Run>
  static void in_tiles(int64_t first, int64_t count, int64_t most, Run run) {
    const int64_t step = most == 0 ? count : ceil_div(count, ceil_div(count, most));
    for (int64_t done = 0; done < count; done += step) run(first + done, std::min(step, count - done));
  }

  ArgumentBinder bind_;
  int64_t channels_;
  int64_t frames_per_channel_;
  int64_t frame_bytes_;
  size_t spectra_slot_;
  bool has_kernels_;
  bool has_signals_;
  Tiling tiling_;
  Pass kernel_columns_;
  Pass make_spectra_;
  Pass signal_columns_;
  Pass filter_;
  Pass output_columns_;
};

}  // namespace

int64_t Filter::workspace(int64_t limit) const {
  const Tiling tiling = tile(*this, size > largest_unsplit_size(real), limit);
  return (tiling.spectra + tiling.frames) * frame_bytes();
}

std::unique_ptr<Launch> prepare_filter(const Filter& filter, int64_t split_rows, const Operands& operands,
                                       const Target& target) {
  return std::make_unique<FilterLaunch>(filter, split_rows, operands, target);
}

}  // namespace snug::fourier
