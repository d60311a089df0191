#include <fmt/ranges.h>

#include "harness.h"

using namespace snug;

namespace {

/// The result, and then the gradients of q, k and v if that of the result is `upstream`.
std::vector<Tensor> both_passes(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& upstream) {
  Tensor out;
  const auto loss = [&] {
    out = attention(q, k, v, {.causal = true});
    // Hands `upstream` over as it is, as torch.autograd.grad does.
    return custom_gradient(
        {out, upstream}, [&] { return std::vector{zeros({}, q.device())}; },
        [](const Backward& b) { return std::vector{b.inputs[1]}; })[0];
  };
  std::vector<Tensor> results = value_and_grad(loss, {q, k, v}).grads;
  results.insert(results.begin(), out);
  return results;
}

/// Compares the first and the last rows of the first and the last head with the reference. One whole head of
/// 8192 rows would take it a minute.
void check_ends(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results) {
  const bench::Turn aside(false);
  constexpr int64_t band = 128;
  const int64_t length = inputs[0].shape(2);
  for (const bool last_head : {false, true}) {
    const auto rows = [&](const Tensor& t, int64_t first, int64_t end) {
      const Tensor head = select(flatten(t, 0, 1), 0, last_head ? -1 : 0);
      return reshape(slice(head, 0, first, end), {1, 1, end - first, -1}).to(Device::cpu()).to(f64);
    };
    for (const int64_t end : {band, length}) {
      const int64_t first = end - band;
      const std::vector<Tensor> expected = both_passes(rows(inputs[0], first, end), rows(inputs[1], 0, end),
                                                       rows(inputs[2], 0, end), rows(inputs[3], first, end));
      // Only the last keys get their whole gradient from one band of queries.
      for (size_t i = 0; i < (end == length ? 4 : 2); ++i) {
        const Tensor exact = slice(expected[i], 2, -band, {});
        const auto error =
            sqrt(sum(square(rows(results[i], first, end) - exact)) / sum(square(exact))).item<double>();
        if (!(error <= epsilon(bf16))) {
          throw Error(fmt::format("result {} is off by {} in rows {} to {}", i, error, first, end));
        }
      }
    }
  }
}

}  // namespace

SNUG_WORKLOAD(attention) {
  for (const Shape& shape : {Shape{16, 12, 1024, 64}, Shape{2, 32, 8192, 128}}) {
    const std::vector in = {randn(shape, bf16), randn(shape, bf16), randn(shape, bf16), randn(shape, bf16)};
    bench::Measurement measurement(fmt::format("attention {}", fmt::join(shape, "x")));
    const auto graph = measurement.capture({}, both_passes, in[0], in[1], in[2], in[3]);
    measurement.of_step([&] { graph.replay(in); }, [&] { check_ends(in, graph.replay(in)); }, {.inner = 5});
  }
}
