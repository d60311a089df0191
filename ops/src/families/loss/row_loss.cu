// The loss of each row of logits, which is then overwritten by its gradient. A block, or a part of a warp,
// reads its row once, with a running softmax, and keeps what fits in shared memory. The rest is still in L2
// when it is needed again.
//
// The host defines:
//   T, Label               element types
//   threads, block_rows    the threads of a row, and the rows of a block
//   vectors, kept          a row's length in vectors of 16 bytes, and how many of those shared memory holds
//   classes                the columns from here on are padding
//   leaves_gradient
//   gradient_scale         a factor on the gradient

#include "jit/kernels/softmax_math.cuh"

using W = Wide<T>;
constexpr int lanes = 16 / sizeof(T);
// The vectors that hold no padding.
constexpr i64 whole = classes / lanes;
// Enough loads in flight that one block on a multiprocessor can use its share of the bandwidth.
constexpr int batch = 4;
using Stored = Vec<T, lanes>;

// Of some logits: the largest, and the sum of exp(logit - peak).
struct Softmax {
  W peak = minus_infinity();
  W total = 0;

  DEVICE W power(W logit) const { return exponential<T>(logit - shift_for(peak)); }

  DEVICE void add(const Stored& logits) {
    W largest = widen(logits[0]);
    UNROLL for (int i = 1; i < lanes; ++i) largest = fmax(largest, widen(logits[i]));
    total *= raise_peak<T>(peak, largest);
    W sum = 0;
    UNROLL for (int i = 0; i < lanes; ++i) sum += power(widen(logits[i]));
    total += sum;
  }

  DEVICE void merge_over_warp() {
    UNROLL for (int mask = min(threads, 32) / 2; mask > 0; mask /= 2) {
      const Softmax other = shuffle_xor(*this, mask);
      total *= raise_peak<T>(peak, other.peak);
      total += other.total * power(other.peak);
    }
  }
};

DEVICE Softmax merge_over_row(Softmax own) {
  __shared__ Vec<W, 2> of_warp[(threads + 31) / 32];
  own.merge_over_warp();
  if (threads <= 32) {
    __syncwarp();
    return own;
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = {own.peak, own.total};
  __syncthreads();
  const int lane = threadIdx.x % 32;
  Softmax all = lane < threads / 32 ? Softmax{of_warp[lane][0], of_warp[lane][1]} : Softmax{};
  all.merge_over_warp();
  return all;
}

// Vector `v` of a row, from `whole` on. Nothing may have written the padding, so it is not read.
DEVICE Stored load_tail(const T* row, i64 v) {
  Stored logits;
  UNROLL for (int i = 0; i < lanes; ++i) {
    const bool is_class = v == whole && i < classes % lanes;
    logits[i] = cast<T>(is_class ? widen(row[whole * lanes + i]) : minus_infinity());
  }
  return logits;
}

DEVICE Stored without_lane(Stored logits, int lane) {
  UNROLL for (int i = 0; i < lanes; ++i) logits[i] = cast<T>(i != lane ? widen(logits[i]) : minus_infinity());
  return logits;
}

extern "C" __global__ void __launch_bounds__(threads* block_rows, threads < 512 ? 1 : 1024 / threads)
    row_loss(const T* logits, T* gradients, const Label* labels, i64 label_stride, i64 ignored, W* losses,
             i64 rows) {
  await_inputs();
  const u32 thread = threadIdx.x % threads, in_block = block_rows == 1 ? 0 : threadIdx.x / threads;
  const i64 number = i64(blockIdx.x) * block_rows + in_block;
  // The threads past the last row stay for the shuffles.
  const bool exists = block_rows == 1 || number < rows;
  const T* row = logits + number * vectors * lanes;
  T* cache = dynamic_shared<T>() + in_block * kept * lanes;
  const i64 label = exists ? labels[number * label_stride] : ignored;
  // A label outside the classes is reported elsewhere.
  const bool counts = label != ignored && label >= 0 && label < classes;
  const W chosen = counts ? widen(row[label]) : 0;

  // The label is left out of the sum. For a confident row the loss and the label's gradient consist of the
  // other terms, which its own would swallow.
  Softmax softmax;
  const i64 label_vector = label / lanes;
  const auto add_others = [&](i64 v, const Stored& values) {
    if (v != label_vector) {
      softmax.add(values);
    } else {
      softmax.add(without_lane(values, label % lanes));
    }
  };
  for (i64 first = thread; exists && first < whole; first += batch * threads) {
    Stored loaded[batch];
    UNROLL for (int b = 0; b < batch; ++b) {
      const i64 v = first + b * threads;
      if (v < whole) loaded[b] = load<lanes>(row + v * lanes);
    }
    UNROLL for (int b = 0; b < batch; ++b) {
      const i64 v = first + b * threads;
      if (v >= whole) break;
      if (v < kept) store(cache + v * lanes, loaded[b]);
      add_others(v, loaded[b]);
    }
  }
  if (classes % lanes != 0 && exists && thread == whole % threads) add_others(whole, load_tail(row, whole));

  softmax = merge_over_row(softmax);
  if (!exists) return;

  // Only now, so that the loads above need not wait for the label.
  T* gradient = gradients + number * vectors * lanes;
  if (!counts) {
    if (thread == 0) losses[number] = 0;
    for (i64 v = thread; leaves_gradient && v < vectors; v += threads) store(gradient + v * lanes, Stored{});
    return;
  }

  const W others = softmax.total * raise_peak<T>(softmax.peak, chosen);
  const W own = softmax.power(chosen);
  if (thread == 0) losses[number] = (softmax.peak - chosen) + log1p(others + (own - 1));
  if (!leaves_gradient) return;

  const W scale = gradient_scale / (others + own);
  const auto store_gradient = [&](i64 v, Stored values) {
    UNROLL for (int i = 0; i < lanes; ++i) values[i] = cast<T>(softmax.power(widen(values[i])) * scale);
    store(gradient + v * lanes, values);
  };
  i64 v = thread;
  _Pragma("unroll 2") for (; v < whole; v += threads)
      store_gradient(v, v < kept ? load<lanes>(cache + v * lanes) : load<lanes>(row + v * lanes));
  for (; v < vectors; v += threads) store_gradient(v, load_tail(row, v));
  // The label's own element is done apart, which keeps a comparison out of the loop.
  if (label_vector % threads == thread) gradient[label] = cast<T>(-others * scale);
}
