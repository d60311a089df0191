// A kernel of your own, with its reference and gradient: y[t] = x[t] + 0.75 y[t - 1] down each column.

#include <snug/snug.h>

#include "common/command_line.h"
#include "common/report.h"

using namespace snug;

constexpr const char* source = R"(
extern "C" __global__ void decayed_sum(const float* x, float* y, i64 rows, i64 columns) {
  const i64 column = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  float sum = 0;
  for (i64 i = column; i < rows * columns; i += columns) y[i] = sum = x[i] + 0.75f * sum;
})";

struct DecayedSum : Op {
  std::string name() const override { return "decayed_sum"; }

  void reference(const Operands& host) const override {
    const Tensor &x = host.inputs[0], &y = host.outputs[0];
    std::vector<double> sums = x.to_vector<double>();
    for (int64_t i = x.shape(1); i < x.size(); ++i) sums[i] += 0.75 * sums[i - x.shape(1)];
    y.assign(from_vector(sums, x.shape(), Device::cpu()));
  }

  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override {
    const Shape& shape = operands.inputs[0].shape();
    return prepare_kernel(
        {.source = source, .name = name(), .blocks = ceil_div(shape[1], 256), .numbers = shape}, operands,
        target);
  }
};

Tensor decayed_sum(const Arg& x) {
  if (x.ndim() != 2) throw ShapeError("decayed_sum takes a matrix");
  const auto forward = [&] {
    const Tensor y = empty(x.shape(), f32, x.device());
    run(std::make_shared<DecayedSum>(), {contiguous(x.to(f32))}, {y});
    return std::vector{y};
  };
  // The gradient is the same sum, from the last row up.
  const auto gradient = [](const Backward& b) {
    return std::vector{flip(decayed_sum(flip(b.grads[0], 0)), 0)};
  };
  return custom_gradient({x}, forward, gradient)[0];
}

int main(int argc, char** argv) {
  const auto step = [](const Tensor& x) {
    const auto [loss, grads] = value_and_grad([&] { return mean(square(decayed_sum(x))); }, {x});
    return std::pair(loss, grads[0]);
  };
  return example::CommandLine("Captures, plans and verifies a custom kernel.").run(argc, argv, [&] {
    const Tensor x = randn({256, 1000});
    return example::report(Pool().capture(step, x), {x});
  });
}
