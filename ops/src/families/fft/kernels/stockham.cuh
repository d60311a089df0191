// A self-sorting (Stockham) transform that a team of threads does together. Each thread holds some of
// the values in registers, and shared memory is crossed once between two stages.
// The preamble defines `points`, how many of them there are `per_thread`, and `block_threads`.
#pragma once

#include "fft/kernels/butterfly.cuh"

namespace fft {

constexpr int team_size = points / per_thread;
constexpr int teams_per_block = block_threads / team_size;
static_assert(teams_per_block == 1 || team_size <= 32, "teams that share a block wait on their warp alone");

using Values = Complex[per_thread];

DEVICE void wait_for_team() {
  if constexpr (team_size <= 32) {
    __syncwarp();
  } else {
    __syncthreads();
  }
}

// A thread's place in its team. In most stages it takes butterflies `thread`, `thread + team_size` and so on.
// In a mirrored stage it takes two, `thread` and `mirror`, chosen so that it holds both of each pair of
// frequencies that a real transform has to combine.
struct Seat {
  int thread;
  int mirror;
};

enum class Mirrored { none, first, last };

// Lanes: how many transforms are interleaved, point by point, among the team's values.
// Shifted: each lane is evaluated at its frequencies plus a fraction of a bin. That is all that the twiddles
// between the two passes of a split transform amount to, so they cost no pass of their own.
template <int Lanes, bool Shifted, Mirrored Mirror>
struct Layout {
  static constexpr int lanes = Lanes;
  static constexpr bool shifted = Shifted;
  static constexpr Mirrored mirror = Mirror;
};

// One stage, after earlier ones have made runs of Done finished values.
template <class L, int Done, int Radix, bool Last>
struct Stage {
  static constexpr int levels = log2_of(Radix);
  static constexpr bool twiddled = L::shifted || Done > L::lanes;
  static constexpr int table_size = twiddled ? levels * Done : 0;
  static constexpr bool mirrored =
      L::mirror == Mirrored::first ? Done == L::lanes : L::mirror == Mirrored::last && Last;

  // Runs shorter than half a warp would be written to the same banks, so gaps are left between them.
  static constexpr int padded(int index) {
    constexpr int stretch = Done * Radix < 16 ? 16 : Done * Radix;
    return Done < 16 ? index + index / stretch * Done : index;
  }

  // Where values[slot] comes from and goes to, passed through `place`. The thread's and the slot's shares of
  // an index have no bit in common, so they are placed apart and the second becomes an immediate offset.
  template <class Place>
  static DEVICE int source(Seat seat, int slot, Place place) {
    return place(thread_part(seat, slot)) + place(slot_part(slot) + slot % Radix * (points / Radix));
  }

  template <class Place>
  static DEVICE int target(Seat seat, int slot, Place place) {
    return place(spread(thread_part(seat, slot))) + place(spread(slot_part(slot)) + slot % Radix * Done);
  }

  // shift(lane) is the lane's fraction of a bin.
  template <class Shift>
  static DEVICE void fill(Complex* table, Shift shift) {
#pragma unroll 1
    for (int entry = threadIdx.x; entry < table_size; entry += block_threads) {
      const int level = entry / Done, run = entry % Done;
      const Real frequency = run / L::lanes + shift(run % L::lanes);
      table[entry] = root_of_unity(frequency * (1 << level) / (Done / L::lanes * Radix));
    }
  }

  static DEVICE void run(Values& values, Seat seat, const Complex* table) {
    UNROLL for (int first = 0; first < per_thread; first += Radix) {
      Complex powers[levels] = {}, out[Radix];
      if constexpr (twiddled) {
        const Complex* mine = table + thread_part(seat, first) % Done + slot_part(first) % Done;
        UNROLL for (int level = 0; level < levels; ++level) powers[level] = mine[level * Done];
      }
      small_transform<Radix, twiddled>(values + first, out, powers);
      UNROLL for (int k = 0; k < Radix; ++k) values[first + k] = out[k];
    }
  }

 private:
  static DEVICE unsigned thread_part(Seat seat, int slot) {
    return mirrored && slot >= Radix ? seat.mirror : seat.thread;
  }
  static DEVICE unsigned slot_part(int slot) { return mirrored ? 0 : slot / Radix * team_size; }
  static DEVICE unsigned spread(unsigned butterfly) {
    return butterfly / Done * Done * Radix + butterfly % Done;
  }
};

// The stages from one of radix Radix to the end.
template <class L, int Done, int Radix, int... Rest>
struct Stages {
  using First = Stage<L, Done, Radix, false>;
  using Later = Stages<L, Done * Radix, Rest...>;
  using Last = typename Later::Last;
  static constexpr int table_size = First::table_size + Later::table_size;
  static constexpr int buffer_size = First::padded(points) > Later::buffer_size ? First::padded(points)
                                                                                : Later::buffer_size;

  template <class Shift>
  static DEVICE void fill(Complex* table, Shift shift) {
    First::fill(table, shift);
    Later::fill(table + First::table_size, shift);
  }

  static DEVICE void run(Values& values, Seat seat, const Complex* table, Complex* buffer) {
    const auto place = [](int index) { return First::padded(index); };
    First::run(values, seat, table);
    wait_for_team();  // Waiting for the last readers here, after the arithmetic, rarely stalls.
    UNROLL for (int slot = 0; slot < per_thread; ++slot) buffer[First::target(seat, slot, place)] =
        values[slot];
    wait_for_team();
    UNROLL for (int slot = 0; slot < per_thread; ++slot) values[slot] =
        buffer[Later::First::source(seat, slot, place)];
    Later::run(values, seat, table + First::table_size, buffer);
  }
};

template <class L, int Done, int Radix>
struct Stages<L, Done, Radix> : Stage<L, Done, Radix, true> {
  using First = Stage<L, Done, Radix, true>;
  using Last = First;
  static constexpr int buffer_size = 0;

  static DEVICE void run(Values& values, Seat seat, const Complex* table, Complex*) {
    First::run(values, seat, table);
  }
};

struct InOrder {
  DEVICE int operator()(int index) const { return index; }
};

// A whole transform. Before it values[slot] is point input_index(seat, slot); after it, output_index(seat,
// slot).
template <class L, int... Radices>
struct Transform : Stages<L, L::lanes, Radices...> {
  using All = Stages<L, L::lanes, Radices...>;

  template <class Place = InOrder>
  static DEVICE int input_index(Seat seat, int slot, Place place = {}) {
    return All::First::source(seat, slot, place);
  }
  template <class Place = InOrder>
  static DEVICE int output_index(Seat seat, int slot, Place place = {}) {
    return All::Last::target(seat, slot, place);
  }
};

}  // namespace fft
