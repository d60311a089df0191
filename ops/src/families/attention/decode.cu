// Attention of one new token over a cache. The rows are dealt out to the blocks of all the splits in turn, so
// that each has an equal share however much of the cache is filled.
//
// Beyond new_tokens.cuh, the host defines:
//   threads      in a block
//   resident     the blocks that must fit in the registers of a multiprocessor
//   team         the threads for a row: a power of two, at most 32
//   depth        the rows that a team loads before it uses any
//   block_heads  the query heads of a block, which have one key head
//   lets_products_in  whether the next kernel may start before merge_splits has its inputs
//   Sums         of decode_teams.cuh or decode_warps.cuh, which it includes

struct alignas(16) NewToken {
  Queries queries;
  T key[size], value[size];
};

// Its row is not read from the cache, as another block may be writing it. The last warps have the fewest
// rows.
DEVICE void attend_to_itself(const NewToken& token, bool counts, W scale, Results& results) {
  for (int h = warps - 1 - threadIdx.x / 32; h < block_heads; h += warps) {
    W product = 0;
    for (int i = threadIdx.x % 32; i < size; i += 32) {
      product += widen(token.queries[h][i]) * widen(token.key[i]);
      results[h][warps].sum[i] = counts ? widen(token.value[i]) : 0;
    }
    product = sum_over_lanes<32>(product);
    results[h][warps].peak = counts ? product * scale : minus_infinity();
    results[h][warps].total = counts;
  }
}

extern "C" __global__ void __launch_bounds__(threads, resident) decode_attention(const CacheArguments a) {
  __shared__ NewToken token;
  __shared__ Results results;

  const u32 splits = a.splits, sets = u32(a.heads) / block_heads, group = u32(a.heads) / u32(a.key_heads);
  // Spare blocks repeat the work of others.
  const u32 split = blockIdx.x % splits, set = blockIdx.x / splits % (u32(a.batch) * sets);
  const u32 batch = set / sets, head = set % sets * block_heads, key_head = head / group;
  const Matrix<T> keys(a.keys, batch, key_head), values(a.values, batch, key_head);
  await_inputs();

  constexpr int turned = (block_heads + 1) * size, turns = (turned + threads - 1) / threads;
  Unrotated unrotated[turns];
  UNROLL for (int turn = 0; turn < turns; ++turn) {
    const int i = turn * threads + threadIdx.x, row = i / size;
    if (i < turned) {
      unrotated[turn] = Unrotated(
          a, row < block_heads ? Matrix<T>(a.q, batch, head + row) : Matrix<T>(a.k, batch, key_head), 0,
          i % size);
    }
  }
  const T value = threadIdx.x < size ? Matrix<T>(a.v, batch, key_head)(0, threadIdx.x) : T{};
  const i64 position = checked_position(a, batch);
  const OldRows old{keys, values, position};
  Sums sums(old, split, splits);

  UNROLL for (int turn = 0; turn < turns; ++turn) {
    const int i = turn * threads + threadIdx.x, row = i / size;
    if (i < turned)
      (row < block_heads ? token.queries[row] : token.key)[i % size] = unrotated[turn].at(position);
  }
  if (threadIdx.x < size) token.value[threadIdx.x] = value;
  __syncthreads();
  const bool has_token = split == 0 && position >= 0;
  if (const int column = threadIdx.x * lanes; has_token && head % group == 0 && column < size) {
    store(reinterpret_cast<u32*>(&keys(position) + column), piece_if(true, token.key + column));
    store(reinterpret_cast<u32*>(&values(position) + column), piece_if(true, token.value + column));
  }
  attend_to_itself(token, has_token, W(a.scale), results);
  sums.attend(token.queries, W(a.scale), results);
  __syncthreads();
  for (int i = threadIdx.x; i < block_heads * size; i += threads) {
    const int h = i / size;
    Partial<1> whole, parts[warps + 1];
    UNROLL for (int warp = 0; warp <= warps; ++warp) parts[warp] = results[h][warp].column(i % size);
    whole.merge(parts);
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
  if (lets_products_in) start_next_kernel();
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
    whole.merge(parts);
  }
  out(0, element % size) = whole.result();
}
