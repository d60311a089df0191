// write_cases FILE: saves the inputs of each case of tests/ops/cases.cpp, and the reference's result, for
// compare_ops.py. Run "add f16 special" has the tensors "add f16 special/0", ".../1" and ".../result", and
// its tolerance and its formula in NumPy as metadata. Run "sum_rows derivatives ties" has the inputs,
// ".../weights", ".../direction/0" and so on, and ".../derivative/0" and so on, each with a tolerance.

#include <snug/io.h>

#include "ops/cases.h"

int main(int argc, char** argv) try {
  using namespace snug;
  using namespace snug::test;
  if (argc != 2) throw Error("usage: write_cases FILE");
  TensorMap tensors;
  Metadata descriptions;
  const auto keep = [&](const std::string& name, const Tensor& t) {
    tensors[name] = t.dtype() == bf16 ? t.to(f32) : t;  // NumPy lacks it.
  };
  for (const Case& row : cases()) {
    if (row.example.inputs.empty()) continue;  // No other library draws the same random numbers.
    for (const DType dtype : row.dtypes) {
      const auto run = [&](std::string_view kind, const Tensors& inputs) {
        const std::string name = fmt::format("{} {} {}", row.name, dtype, kind);
        for (size_t i = 0; i < inputs.size(); ++i) keep(fmt::format("{}/{}", name, i), inputs[i]);
        const Tensor result = row.op(inputs);
        keep(name + "/result", result);
        const Tolerance tolerance = row.tolerance_in(dtype);
        descriptions[name] = fmt::format("{} {} {};{}", result.dtype(), tolerance.roundings,
                                         tolerance.scale.value_or(-1), row.numpy);
      };
      run("usual", samples(row, dtype));
      if (takes_special_values(row, dtype)) run("special", with_special_values(row, dtype));
    }
    if (!is_differentiable(row)) continue;
    for (const auto& [point, inputs] : hard_points(row, f64)) {
      const std::string name = fmt::format("{} derivatives {}", row.name, point);
      const Tensors all = with_weights_and_directions(row, inputs);
      for (size_t i = 0; i < inputs.size(); ++i) keep(fmt::format("{}/{}", name, i), all[i]);
      keep(name + "/weights", all[inputs.size()]);
      for (size_t i = inputs.size() + 1; i < all.size(); ++i)
        keep(fmt::format("{}/direction/{}", name, i - inputs.size() - 1), all[i]);
      const Tensors results = derivatives(row, all);
      for (size_t i = 0; i < results.size(); ++i) {
        keep(fmt::format("{}/derivative/{}", name, i), results[i]);
        // One huge element must not set the scale for all the points of an elementwise op.
        const Tolerance tolerance = tolerance_of_derivative(row, results[i]);
        descriptions[name] +=
            fmt::format("f64 {} {};", tolerance.roundings, row.is_elementwise ? 1 : *tolerance.scale);
      }
    }
  }
  save_safetensors(argv[1], tensors, descriptions);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
