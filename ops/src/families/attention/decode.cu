// Attention of one new token over a cache. A team of threads reads a row of it in 16-byte vectors and keeps a
// running softmax of its own. The rows are dealt out to the teams of all the splits in turn, so that every
// block has an equal share however much of the cache is filled.
//
// Beyond new_tokens.cuh, the host defines:
//   threads      in a block
//   resident     the blocks that must fit in the registers of a multiprocessor
//   team         the threads for a row: a power of two, at most 32
//   depth        the rows that a team loads before it uses any
//   block_heads  the query heads of a block, which have one key head

#include "attention/new_tokens.cuh"
#include "jit/kernels/softmax_math.cuh"

constexpr int size = key_size;
constexpr int lanes = 16 / sizeof(T);
constexpr int teams = threads / team;
// 16 bytes of a row, kept as words: as elements, each would take a register.
using Piece = Vec<u32, 4>;

DEVICE Piece piece_if(bool condition, const T* from) {
  return load_if<4>(condition, reinterpret_cast<const u32*>(from));
}

DEVICE W element(const Piece& piece, int i) {
  if constexpr (same_type<T, bf16>) return widen_from_pair(piece[i / 2], i % 2);
  return widen(bit_cast<Vec<T, lanes>>(piece)[i]);
}

// Some columns of a softmax-weighted sum over some of the keys.
template <int Columns>
struct Partial {
  W peak = minus_infinity(), total = 0;
  Vec<W, Columns> sum{};

  // Scales what it has to a peak of at least `other`, and returns what to subtract from a score.
  DEVICE W raise(W other) {
    const W decay = raise_peak<T>(peak, other);
    total *= decay;
    UNROLL for (int i = 0; i < Columns; ++i) sum[i] *= decay;
    return shift_for(peak);
  }

  DEVICE void merge(const Partial& other) {
    const W weight = exponential<T>(other.peak - raise(other.peak));
    total += weight * other.total;
    UNROLL for (int i = 0; i < Columns; ++i) sum[i] += weight * other.sum[i];
  }

  DEVICE T result() const { return cast<T>(total == 0 ? 0 : sum[0] / total); }
};

// A whole row of one, in memory.
struct Stored {
  W peak, total, sum[size];

  DEVICE Partial<1> column(int i) const { return {peak, total, {sum[i]}}; }

  template <int Columns>
  DEVICE void set(int first, const Partial<Columns>& part) {
    if (first == 0) peak = part.peak, total = part.total;
    UNROLL for (int i = 0; i < Columns; ++i) sum[first + i] = part.sum[i];
  }
};

// What a team has in flight.
struct Rows {
  Piece keys[depth], values[depth];
};

DEVICE void attend(Partial<lanes>& partial, const Piece& query, const Rows& rows, int count, W scale) {
  W scores[depth];
  W peak = minus_infinity();
  UNROLL for (int d = 0; d < depth; ++d) {
    W product = 0;
    UNROLL for (int i = 0; i < lanes; ++i) product += element(query, i) * element(rows.keys[d], i);
    product = sum_over_lanes<team>(product);
    scores[d] = d < count ? product * scale : minus_infinity();
    peak = fmax(peak, scores[d]);
  }
  const W shift = partial.raise(peak);
  UNROLL for (int d = 0; d < depth; ++d) {
    const W weight = exponential<T>(scores[d] - shift);
    partial.total += weight;
    UNROLL for (int i = 0; i < lanes; ++i) partial.sum[i] += weight * element(rows.values[d], i);
  }
}

extern "C" __global__ void __launch_bounds__(threads, resident) decode_attention(const CacheArguments a) {
  // The new token: its queries, its key and its value.
  __shared__ __align__(16) T fresh[block_heads + 2][size];
  __shared__ Stored of_warps[block_heads][threads / 32];
  constexpr int key_row = block_heads, value_row = block_heads + 1;

  const u32 splits = a.splits, split = blockIdx.x % splits, set = blockIdx.x / splits;
  const u32 sets = u32(a.heads) / block_heads, group = u32(a.heads) / u32(a.key_heads);
  const u32 batch = set / sets, head = set % sets * block_heads, key_head = head / group;
  const Matrix<T> keys(a.keys, batch, key_head), values(a.values, batch, key_head);
  const int column = threadIdx.x % team * lanes;
  const i64 own = threadIdx.x / team, stride = i64(splits) * teams;
  await_inputs();

  constexpr int elements = (block_heads + 2) * size, turns = (elements + threads - 1) / threads;
  Unrotated unrotated[turns];
  UNROLL for (int turn = 0; turn < turns; ++turn) {
    const int i = turn * threads + threadIdx.x, row = i / size;
    if (row < value_row) {
      unrotated[turn] =
          Unrotated(a, row < key_row ? Matrix<T>(a.q, batch, head + row) : Matrix<T>(a.k, batch, key_head), 0,
                    i % size);
    }
  }
  const T value = threadIdx.x < size ? Matrix<T>(a.v, batch, key_head)(0, threadIdx.x) : T{};
  const i64 position = checked_position(a, batch);

  // Row `position` is taken from `fresh`, as another block may be writing it.
  Rows rows;
  const auto load_rows = [&](i64 first) {
    UNROLL for (int d = 0; d < depth; ++d) {
      const i64 row = first + own + d * stride;
      const bool is_old = row < position && column < size;
      const Piece k = piece_if(is_old, &keys(row) + column), v = piece_if(is_old, &values(row) + column);
      UNROLL for (int i = 0; i < 4; ++i) rows.keys[d][i] = k[i], rows.values[d][i] = v[i];
    }
  };
  load_rows(split * teams);

  UNROLL for (int turn = 0; turn < turns; ++turn) {
    const int i = turn * threads + threadIdx.x;
    if (i / size < value_row) fresh[i / size][i % size] = unrotated[turn].at(position);
  }
  if (threadIdx.x < size) fresh[value_row][threadIdx.x] = value;
  __syncthreads();
  // Idle threads point past the row, and load nothing.
  const auto piece_of = [&](int row) { return piece_if(column < size, &fresh[row][0] + column); };
  if (split == 0 && head % group == 0 && own == 0 && column < size && position >= 0) {
    store(reinterpret_cast<u32*>(&keys(position) + column), piece_of(key_row));
    store(reinterpret_cast<u32*>(&values(position) + column), piece_of(value_row));
  }

  Partial<lanes> partials[block_heads];
  for (i64 first = split * teams; first <= position;) {
    int count = 0;
    UNROLL for (int d = 0; d < depth; ++d) {
      const i64 row = first + own + d * stride;
      count += row <= position;
      if (row != position) continue;
      const Piece k = piece_of(key_row), v = piece_of(value_row);
      UNROLL for (int i = 0; i < 4; ++i) rows.keys[d][i] = k[i], rows.values[d][i] = v[i];
    }
    UNROLL for (int h = 0; h < block_heads; ++h) attend(partials[h], piece_of(h), rows, count, W(a.scale));
    first += depth * stride;
    if (first <= position) load_rows(first);
  }

  UNROLL for (int h = 0; h < block_heads; ++h) {
    UNROLL for (int mask = team; mask < 32; mask *= 2) partials[h].merge(shuffle_xor(partials[h], mask));
    if (threadIdx.x % 32 < team && column < size) of_warps[h][threadIdx.x / 32].set(column, partials[h]);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < block_heads * size; i += threads) {
    const int h = i / size;
    Partial<1> whole;
    UNROLL for (int warp = 0; warp < threads / 32; ++warp) whole.merge(of_warps[h][warp].column(i % size));
    if (splits == 1) {
      Matrix<T>(a.out, batch, head + h)(0, i % size) = whole.result();
    } else {
      static_cast<Stored*>(a.workspace)[(i64(set) * block_heads + h) * splits + split].set(i % size, whole);
    }
  }
}

// A thread for each element of the result.
extern "C" __global__ void merge_splits(const CacheArguments a) {
  const i64 element = i64(blockIdx.x) * blockDim.x + threadIdx.x, row = element / size;
  const Matrix<T> out(a.out, row / a.heads, row % a.heads);
  await_inputs();
  if (row >= a.batch * a.heads) return;
  const Stored* stored = static_cast<const Stored*>(a.workspace) + row * a.splits;
  Partial<1> whole;
  constexpr int at_once = 8;
  for (int first = 0; first < a.splits; first += at_once) {
    Partial<1> parts[at_once];
    UNROLL for (int i = 0; i < at_once; ++i) {
      if (first + i < a.splits) parts[i] = stored[first + i].column(element % size);
    }
    UNROLL for (int i = 0; i < at_once; ++i) whole.merge(parts[i]);
  }
  out(0, element % size) = whole.result();
}
