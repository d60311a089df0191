// Workloads whose time is that of moving their bytes.

#include "harness.h"
#include "models/norm_backward.h"

using namespace snug;

SNUG_WORKLOAD(ceilings) {
  {
    const Tensor source = randn({int64_t{1} << 30});
    bench::Measurement measurement("ceiling", "snug: copy 4 GiB (8 GiB moved)");
    measurement.of_graph(measurement.capture(
                             {}, [](const Tensor& x) { return clone(x); }, source),
                         {source});
  }
  const Tensor a = randn({8192, 8192}, bf16);
  const Tensor b = randn({8192, 8192}, bf16);
  bench::Measurement measurement("ceiling", "snug: bf16 gemm 8192^3");
  measurement.of_graph(measurement.capture({}, [&] { return matmul(a, b); }), {});
}

SNUG_WORKLOAD(wide_matmul) {
  const Tensor a = randn({1, 128}, f16);
  Tensor b = randint(0, 2, {128, 50'000'000}, i8);
  b *= 2;
  b -= 1;
  for (const DType dtype : {i8, f16}) {
    b = b.to(dtype);
    bench::Measurement measurement(fmt::format("wide_matmul_{}", dtype));
    measurement.of_graph(
        measurement.capture(
            {.budget = 22_GiB}, [](const Tensor& x, const Tensor& w) { return matmul(x, w); }, a, b),
        {a, b});
  }
}

SNUG_WORKLOAD(permute_copy) {
  const Tensor weights = randn({3, 3, 2560, 1280});
  const auto relayout = [](const Tensor& w) { return contiguous(permute(w, {3, 2, 0, 1})); };
  bench::Measurement measurement("permute_copy");
  measurement.of_graph(measurement.capture({}, relayout, weights), {weights}, {.inner = 10});
}

SNUG_WORKLOAD(norm_backward) {
  const auto step = example::NormBackward::random(2048, 6656, 17920);
  bench::Measurement measurement("norm_backward");
  measurement.of_graph(measurement.capture({}, step), {}, {.inner = 5});
}
