// The loss of each row of logits, which is then overwritten by its gradient. A block reads its row once, with
// a running softmax, and keeps what fits in shared memory. The rest is still in L2 when it is needed again.
//
// The host defines:
//   T, Label               element types
//   threads
//   vectors, kept          a row's length in vectors of 16 bytes, and how many of those shared memory holds
//   classes                the columns from here on are padding
//   leaves_gradient

using W = Wide<T>;
constexpr int lanes = 16 / sizeof(T);
// Enough loads in flight that one block on a multiprocessor can use its share of the bandwidth.
constexpr int batch = 4;
using Stored = Vec<T, lanes>;

DEVICE W minus_infinity() { return -bit_cast<f32>(0x7f800000u); }
DEVICE W larger(W a, W b) { return fmax(a, b); }

DEVICE W exponential(W x) {
  if constexpr (is_half<T>) {
    return exp2f(x * 1.44269504f);  // A third of the instructions, with an error far below a rounding to T.
  } else {
    return exp(x);
  }
}

// Of some logits: the largest, and the sum of exp(logit - peak).
struct Softmax {
  W peak = minus_infinity();
  W total = 0;

  // While all logits are minus infinity, subtracting the peak would make them NaN.
  DEVICE W power(W logit) const { return exponential(logit - (peak == minus_infinity() ? 0 : peak)); }

  DEVICE void raise_peak(W logit) {
    const W old = peak;
    peak = larger(peak, logit);
    total *= power(old);
  }

  DEVICE void merge_over_warp() {
    UNROLL for (int mask = 16; mask > 0; mask /= 2) {
      const Softmax other = shuffle_xor(*this, mask);
      raise_peak(other.peak);
      total += other.total * power(other.peak);
    }
  }
};

DEVICE Softmax merge_over_block(Softmax own) {
  __shared__ Vec<W, 2> of_warp[threads / 32];
  own.merge_over_warp();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = {own.peak, own.total};
  __syncthreads();
  const int lane = threadIdx.x % 32;
  Softmax all = lane < threads / 32 ? Softmax{of_warp[lane][0], of_warp[lane][1]} : Softmax{};
  all.merge_over_warp();
  return all;
}

// Vector `v` of a row, with minus infinity for padding.
DEVICE Stored read(const T* row, i64 v) {
  if (v < classes / lanes) return load<lanes>(row + v * lanes);
  auto logits = splat<lanes>(cast<T>(minus_infinity()));
  if (v == classes / lanes) {
    UNROLL for (int i = 0; i < classes % lanes; ++i) logits[i] = row[v * lanes + i];
  }
  return logits;
}

extern "C" __global__ void __launch_bounds__(threads)
    row_loss(const T* logits, T* gradients, const Label* labels, i64 label_stride, i64 ignored, W* losses) {
  await_inputs();
  const T* row = logits + blockIdx.x * vectors * lanes;
  T* cache = dynamic_shared<T>();
  const i64 label = labels[blockIdx.x * label_stride];
  const W chosen = label >= 0 && label < classes ? widen(row[label]) : 0;

  Softmax softmax;
  for (i64 first = threadIdx.x; first < vectors; first += batch * threads) {
    Stored values[batch];
    UNROLL for (int b = 0; b < batch; ++b) values[b] = read(row, first + b * threads);
    W peak = minus_infinity();
    UNROLL for (int e = 0; e < batch * lanes; ++e) peak = larger(peak, widen(values[e / lanes][e % lanes]));
    softmax.raise_peak(peak);
    UNROLL for (int b = 0; b < batch; ++b) {
      const i64 v = first + b * threads;
      if (v < kept) store(cache + v * lanes, values[b]);
      W sum = 0;
      UNROLL for (int i = 0; i < lanes; ++i) sum += softmax.power(widen(values[b][i]));
      softmax.total += sum;
    }
  }
  softmax = merge_over_block(softmax);
  if (threadIdx.x == 0) losses[blockIdx.x] = (softmax.peak - chosen) + log(softmax.total);
  if (!leaves_gradient) return;

  T* gradient = gradients + blockIdx.x * vectors * lanes;
  const W weight = label != ignored;
  const W scale = weight / softmax.total;
  _Pragma("unroll 2") for (i64 v = threadIdx.x; v < vectors; v += threads) {
    Stored values = v < kept ? load<lanes>(cache + v * lanes) : read(row, v);
    UNROLL for (int i = 0; i < lanes; ++i) values[i] = cast<T>(softmax.power(widen(values[i])) * scale);
    store(gradient + v * lanes, values);
  }
  // The label's own element is done apart, which keeps a comparison out of the loop.
  if (label >= 0 && label < classes && label / lanes % threads == threadIdx.x) {
    gradient[label] = cast<T>(softmax.power(chosen) * scale - weight);
  }
}
