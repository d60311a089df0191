// The outer passes of a split transform. A frame's pairs of samples form a matrix, and a block transforms
// some neighbouring columns of it, so that a warp's accesses are contiguous. These passes also read and write
// the tensors: a convolution crosses memory three times in all.
// The preamble defines the matrix's `split_rows` and `row_length`, and ForwardOf<Layout>.
#pragma once

#include "fft/kernels/frames.cuh"

namespace fft {

constexpr int block_columns = points / split_rows;
constexpr int frame_parts = row_length / block_columns;

template <bool Inverse, class Side, u64 Batch, u64 Segments>
DEVICE void transform_columns(const Arguments& arguments, Complex* scratch, void* /*spectra*/, Share share) {
  using Columns = ForwardOf<Layout<block_columns, Inverse, Mirrored::none>>;
  static_assert((Columns::buffer_size + Columns::table_size) * sizeof(Complex) <= shared_bytes,
                "the launch grants too little");
  const Seat seat = {int(threadIdx.x % team_size), 0};
  const int first_column = blockIdx.x % frame_parts * block_columns;
  const auto in_matrix = [](u32 point) {
    return int(point / block_columns * row_length + point % block_columns);
  };
  const auto source = [&](int slot) { return first_column + Columns::input_index(seat, slot, in_matrix); };
  const auto target = [&](int slot) { return first_column + Columns::output_index(seat, slot, in_matrix); };

  Complex* buffer = dynamic_shared<Complex>();
  Complex* table = buffer + Columns::buffer_size;
  Columns::fill(table,
                [&](int column) { return Inverse ? Real(first_column + column) / row_length : Real{0}; });
  __syncthreads();
  await_inputs();

#pragma unroll 1
  for (i64 index = begin_of<frame_parts>(share); index < end_of<frame_parts>(share); ++index) {
    const FrameOf<Side> frame(arguments, frame_at<Batch, Segments>(share.first + index));
    Complex* matrix = scratch + index * (split_rows * row_length);
    Values values;
    if constexpr (Inverse) {
      UNROLL for (int slot = 0; slot < per_thread; ++slot) values[slot] = matrix[source(slot)];
      exchange_parts(values);
      Columns::run(values, seat, table, buffer);
      exchange_parts(values);
      frame.write(values, target);
    } else {
      frame.read(values, source);
      Columns::run(values, seat, table, buffer);
      UNROLL for (int slot = 0; slot < per_thread; ++slot) matrix[target(slot)] = values[slot];
    }
  }
}

}  // namespace fft
