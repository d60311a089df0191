// The checks that every row of cases.cpp goes through.

#include "ops/cases.h"

#include <snug/snug.h>

#include <cfloat>
#include <cmath>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {

void PrintTo(const Case* row, std::ostream* out) { *out << row->name; }

namespace {

std::vector<const Case*> rows_where(bool (*wanted)(const Case&)) {
  std::vector<const Case*> rows;
  for (const Case& row : cases()) {
    if (wanted(row)) rows.push_back(&row);
  }
  return rows;
}

bool any_row(const Case& /*row*/) { return true; }

Tensor sample_of(const Input& input, const Shape& shape, DType dtype) {
  return sample(shape, input.dtype.value_or(dtype), input.range);
}

Tensors samples(const Case& row, DType dtype) {
  Tensors inputs;
  for (const Input& input : row.inputs) inputs.push_back(sample_of(input, input.shape, dtype));
  return inputs;
}

Tensor special_values(DType dtype) {
  if (!is_floating(dtype)) {
    const int64_t top = dtype == i64 ? INT64_MAX : dtype == i32 ? INT32_MAX : INT8_MAX;
    return from_vector<int64_t>({0, 1, -1, 2, -2, 7, -7, 8, 31, 32, 63, 64, top, top - 1, -top, -top - 1},
                                {16})
        .to(dtype);
  }
  const double top = dtype == f64 ? DBL_MAX : dtype == f32 ? FLT_MAX : dtype == f16 ? 65504 : 0x1.fep127;
  const double denormal = dtype == f64 ? 0x1p-1060 : dtype == f16 ? 0x1p-20 : 0x1p-130;
  return tensor_of(
      {0, -0.0, 1, -1, 0.5, -2.5, 3, 20, -20, 100, -100, denormal, top, INFINITY, -INFINITY, NAN}, dtype);
}

/// For an elementwise op, each pair of special values. For the others, one that is not finite here and there.
Tensors with_special_values(const Case& row, DType dtype) {
  const Tensor special = special_values(dtype);
  const bool is_elementwise = row.inputs[0].shape == Shape{17, 19};
  Tensors inputs = samples(row, dtype);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (row.inputs[i].dtype) continue;
    if (is_elementwise) {
      slice(slice(inputs[i], 0, 0, 16), 1, 0, 16).assign(i == 1 ? expand_dims(special, 1) : special);
    } else if (i == 0) {
      const int64_t gap = inputs[i].size() / 3;
      slice(flatten(inputs[i]), 0, 1, 3 * gap, gap).assign(slice(special, 0, -3, {}));
    }
  }
  return inputs;
}

/// Each makes an input of the given shape, from contiguous ones that it asks for.
using Make = std::function<Tensor(const Shape&)>;
const std::vector<std::pair<const char*, std::function<Tensor(Shape, const Make&)>>> layouts = {
    {"transposed",
     [](Shape shape, const Make& make) {
       std::swap(shape.front(), shape.back());
       return transpose(make(shape), 0, -1);
     }},
    {"sliced",
     [](Shape shape, const Make& make) {
       shape.back() = 2 * shape.back() + 3;
       return slice(make(shape), -1, 3, {}, 2);
     }},
    {"reversed", [](const Shape& shape, const Make& make) { return flip(make(shape)); }},
    {"broadcast",
     [](Shape shape, const Make& make) {
       const Shape whole = shape;
       shape.front() = 1;
       return broadcast_to(make(shape), whole);
     }},
    {"misaligned",
     [](Shape shape, const Make& make) {
       const Tensor longer = make({element_count(shape) + 1});
       return reshape(slice(longer, 0, 1, {}), std::move(shape));
     }},
};

class OpReference : public testing::TestWithParam<const Case*> {};

TEST_P(OpReference, GivesTheKnownValues) {
  const Case& row = *GetParam();
  const auto& [values, expected, shapes] = row.example;
  Tensors inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Shape shape = i < shapes.size() ? shapes[i] : Shape{std::ssize(values[i])};
    inputs.push_back(tensor_of(values[i], shape, row.inputs.at(i).dtype.value_or(row.dtypes[0])));
  }
  EXPECT_TRUE(has_values(row.op(inputs), expected, {.roundings = 1, .scale = 0}));
}

TEST_P(OpReference, HasKernelsThatCompile) {
  SNUG_NEEDS_NVRTC();
  // Each dtype and architecture, but not each pair of them, which would take minutes.
  const Case& row = *GetParam();
  size_t turn = &row - cases().data();
  int compiled = 0;
  for (const DType dtype : row.dtypes) {
    const Tensors inputs = samples(row, dtype);
    const int sm = supported_architectures[turn++ % supported_architectures.size()];
    compiled += compile_kernels([&] { row.op(inputs); }, {sm});
  }
  EXPECT_GT(compiled, 0);
}

INSTANTIATE_TEST_SUITE_P(, OpReference, testing::ValuesIn(rows_where(any_row)),
                         testing::PrintToStringParamName());

class CaseTest : public InMode, public testing::WithParamInterface<std::tuple<Mode, const Case*>> {
 public:
  static std::string name_of(const testing::TestParamInfo<ParamType>& info) {
    return testing::PrintToString(std::get<0>(info.param)) + "_" + std::get<1>(info.param)->name;
  }

 protected:
  CaseTest() : InMode(std::get<0>(GetParam())) {}

  /// `make` runs on the reference. The op in this mode must match the reference on contiguous copies.
  testing::AssertionResult agrees(const std::function<Tensors()>& make) const {
    Tensors inputs;
    Tensor expected;
    on_reference([&] {
      inputs = make();
      Tensors copies;
      for (const Tensor& t : inputs) copies.push_back(clone(t));
      expected = row.op(copies);
    });
    const Tensor got = call_list([&](Tensors& x) { return Tensors{row.op(x)}; }, mirror(inputs, device()))[0];
    if (got.dtype() != expected.dtype()) return equal(got, expected);
    // The parts of a complex product are sums, which may cancel.
    return close(got, expected, inputs[0].dtype() == c64 ? Tolerance{} : row.tolerance);
  }

  const Case& row = *std::get<1>(GetParam());
};

#define RUN_CASES(Suite, modes, wanted)                                                           \
  INSTANTIATE_TEST_SUITE_P(                                                                       \
      , Suite, testing::Combine(testing::ValuesIn(modes), testing::ValuesIn(rows_where(wanted))), \
      CaseTest::name_of)

class OpValues : public CaseTest {};

TEST_P(OpValues, MatchTheReferenceInEachDType) {
  for (const DType dtype : row.dtypes) {
    // Each emulated kernel takes a run of the host's compiler, so there the dtypes take turns.
    const auto turn = static_cast<size_t>(&row - cases().data());
    const bool has_turn = dtype == row.dtypes[0] || dtype == row.dtypes[turn % row.dtypes.size()];
    if (mode() == Mode::emulated && !has_turn && std::getenv("SNUG_TEST_THOROUGHLY") == nullptr) continue;

    EXPECT_TRUE(agrees([&] { return samples(row, dtype); })) << dtype_name(dtype);
    if (dtype == c64 || dtype == boolean) continue;
    EXPECT_TRUE(agrees([&] { return with_special_values(row, dtype); })) << "special " << dtype_name(dtype);
  }
}

constexpr std::array beyond_the_reference = {Mode::cpu_captured, Mode::emulated, Mode::gpu,
                                             Mode::gpu_captured};
RUN_CASES(OpValues, beyond_the_reference, any_row);

class OpLayouts : public CaseTest {};

TEST_P(OpLayouts, DoNotChangeTheResult) {
  const auto each_input = [&](const std::function<Tensor(const Input&, const Make&)>& arrange) {
    return agrees([&] {
      Tensors inputs;
      for (const Input& input : row.inputs) {
        inputs.push_back(
            arrange(input, [&](const Shape& shape) { return sample_of(input, shape, row.dtypes[0]); }));
      }
      return inputs;
    });
  };
  for (const auto& layout : layouts) {
    EXPECT_TRUE(each_input([&](const Input& input, const Make& make) {
      return layout.second(input.shape, make);
    })) << layout.first;
  }
  if (!row.takes_any_shape) return;
  for (const Shape& shape : {Shape{}, Shape{3, 0}, Shape{2, 1, 2, 3, 1, 2, 2, 3}}) {
    EXPECT_TRUE(each_input([&](const Input&, const Make& make) { return make(shape); }))
        << format_shape(shape);
  }
}

RUN_CASES(OpLayouts, every_mode, [](const Case& row) { return row.tries_layouts; });

class OpGradients : public CaseTest {
 protected:
  /// The gradient of `sum(op(inputs) * weights)` with respect to `x`, which is one of the inputs.
  Tensor central_differences(const Tensors& inputs, const Tensor& x, const Tensor& weights) const {
    auto* const values = static_cast<double*>(x.data());
    std::vector<double> slopes(x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const double middle = values[i];
      values[i] = middle + step;
      const Tensor above = clone(row.op(inputs));
      values[i] = middle - step;
      slopes[i] = sum((above - row.op(inputs)) * weights).item<double>() / (2 * step);
      values[i] = middle;
    }
    return tensor_of(slopes, x.shape(), f64);
  }

  /// A difference is off by the roundings of its two values divided by the step. That far exceeds the
  /// formula's own error, which goes with the step's square.
  static constexpr double step = 0x1p-20;
  static constexpr Tolerance of_a_difference{.roundings = 16 / step, .scale = 1};
};

TEST_P(OpGradients, MatchFiniteDifferences) {
  Tensors inputs = samples(row, f64);
  Tensor weights;
  Tensors expected;
  on_reference([&] {
    weights = sample(row.op(inputs).shape(), f64);
    for (const Tensor& x : inputs) {
      if (x.dtype() == f64) expected.push_back(central_differences(inputs, x, weights));
    }
  });

  const auto gradients = [&](Tensors& all) {
    const Tensors operands(all.begin(), all.end() - 1);
    Tensors variables = operands;
    std::erase_if(variables, [](const Tensor& x) { return x.dtype() != f64; });
    return value_and_grad([&] { return sum(row.op(operands) * all.back()); }, variables).grads;
  };
  inputs.push_back(weights);
  const Tensors got = call_list(gradients, mirror(inputs, device()));
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(close(got.at(i), expected[i], of_a_difference)) << "input " << i;
  }
}

RUN_CASES(OpGradients, eager_and_captured, [](const Case& row) {
  return row.has_gradient && std::count(row.dtypes.begin(), row.dtypes.end(), f64) == 1;
});

}  // namespace
}  // namespace snug::test
