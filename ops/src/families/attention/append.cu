// Writes new keys and values to the cache, and the queries, contiguous, to the workspace. A warp takes one
// token of one query head, and of the key head with that number if there is one.

#include "attention/new_tokens.cuh"

extern "C" __global__ void append_to_cache(const CacheArguments a) {
  await_inputs();
  const i64 row = i64(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const i64 token = row % a.tokens, head = row / a.tokens % a.heads, batch = row / a.tokens / a.heads;
  if (batch >= a.batch) return;
  const i64 first = checked_position(a, batch);
  if (first < 0) return;

  const i64 position = first + token;
  for (int column = threadIdx.x % 32; column < key_size; column += 32) {
    static_cast<T*>(a.workspace)[row * key_size + column] =
        Unrotated(a, {a.q, batch, head}, token, column).at(position);
  }
  if (head >= a.key_heads) return;
  for (int column = threadIdx.x % 32; column < key_size; column += 32)
    Matrix<T>(a.keys, batch, head)(position, column) =
        Unrotated(a, {a.k, batch, head}, token, column).at(position);
  for (int column = threadIdx.x % 32; column < value_size; column += 32)
    Matrix<T>(a.values, batch, head)(position, column) = Matrix<T>(a.v, batch, head)(token, column);
}
