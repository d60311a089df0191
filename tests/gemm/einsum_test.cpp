#include <snug/snug.h>

#include <map>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using Tensors = std::vector<Tensor>;

/// The definition, for an equation of letters alone: a sum over every value of every letter.
std::vector<double> by_definition(const std::vector<std::string>& terms, const std::string& output,
                                  const Tensors& operands) {
  std::map<char, int64_t> sizes;
  std::vector<std::vector<double>> values;
  for (size_t i = 0; i < terms.size(); ++i) {
    for (int64_t axis = 0; const char letter : terms[i])
      sizes[letter] = std::max(sizes[letter], operands[i].shape(axis++));
    values.push_back(operands[i].to_vector<double>());
  }
  int64_t points = 1, results = 1;
  for (const auto& [letter, size] : sizes) points *= size;
  for (const char letter : output) results *= sizes[letter];
  std::vector<double> sums(results);
  for (int64_t point = 0; point < points; ++point) {
    std::map<char, int64_t> at;
    for (int64_t rest = point; const auto& [letter, size] : sizes)
      at[letter] = std::exchange(rest, rest / size) % size;
    double product = 1;
    for (size_t i = 0; i < terms.size(); ++i) {
      int64_t index = 0;
      for (int64_t axis = 0; const int64_t size : operands[i].shape())
        index = index * size + at[terms[i][axis++]] % size;
      product *= values[i][index];
    }
    int64_t index = 0;
    for (const char letter : output) index = index * sizes[letter] + at[letter];
    sums[index] += product;
  }
  return sums;
}

SNUG_SUITE(Einsum, eager_and_captured);

TEST_P(Einsum, EqualsItsDefinition) {
  struct Row {
    const char* equation;
    std::vector<Shape> shapes;
    std::vector<std::string> terms;
    std::string output;
  };
  const std::vector<Row> rows = {
      {"bqhd, bkhd -> bhqk", {{2, 3, 2, 4}, {2, 5, 2, 4}}, {"bqhd", "bkhd"}, "bhqk"},
      {"ii", {{4, 4}}, {"ii"}, ""},
      {"iji->ji", {{3, 2, 3}}, {"iji"}, "ji"},
      {"bA", {{2, 3}}, {"bA"}, "Ab"},
      {"i,j", {{3}, {4}}, {"i", "j"}, "ij"},
      {",ij->j", {{}, {3, 4}}, {"", "ij"}, "j"},
      {"ijk,kjl,lm,i->m", {{2, 3, 4}, {4, 3, 5}, {5, 2}, {2}}, {"ijk", "kjl", "lm", "i"}, "m"},
      {"ij,ij,ij->", {{3, 4}, {1, 4}, {3, 1}}, {"ij", "ij", "ij"}, ""},
      {"i...j,...jk", {{2, 3, 1, 4}, {5, 4, 2}}, {"iabj", "bjk"}, "abik"},
      {"...i,i->", {{2, 3, 4}, {4}}, {"abi", "i"}, ""},
      {"ij,jk->kij", {{1, 3}, {3, 2}}, {"ij", "jk"}, "kij"}};
  for (const Row& row : rows) {
    Tensors operands;
    on_reference([&] {
      for (const Shape& shape : row.shapes) operands.push_back(flip(sample(shape, f64)));
    });
    std::vector<double> expected;
    on_reference([&] { expected = by_definition(row.terms, row.output, operands); });
    const auto step = [&](Tensors& in) { return Tensors{einsum(row.equation, in)}; };
    const Tensor got = call_list(step, mirror(operands, device()))[0];
    EXPECT_EQ(got.ndim(), std::ssize(row.output)) << row.equation;
    EXPECT_TRUE(has_values(got, expected, {.scale = 8})) << row.equation;
  }
}

TEST_P(Einsum, SumsNothingToZeroAndKeepsIntegers) {
  const auto step = [](const Tensor& a, const Tensor& b) { return einsum("ij,jk", {a, b}); };
  EXPECT_TRUE(has_values(call(step, zeros({2, 0}), zeros({0, 1})), {0, 0}));
  const Tensor trace =
      call([](const Tensor& a) { return einsum("ii", {a}); }, reshape(arange(9, i32), {3, 3}));
  EXPECT_EQ(trace.dtype(), i32);
  EXPECT_TRUE(has_values(trace, {12}));
}

TEST_P(Einsum, PassesAGradientThroughADiagonal) {
  const auto step = [](const Tensor& a, const Tensor& v) {
    return value_and_grad([&] { return einsum("ii,i->", {a, v}); }, {a}).grads[0];
  };
  EXPECT_TRUE(has_values(call(step, ones({2, 2}), arange(2, f32) + 3), {3, 0, 0, 4}));
}

double flops_of(const std::string& equation, const std::vector<Shape>& shapes) {
  Tensors operands;
  for (const Shape& shape : shapes) operands.push_back(empty(shape, Device::meta()));
  double flops = 0;
  for (const PlannedKernel& kernel : plan([&] { return einsum(equation, operands); }).kernels)
    flops += kernel.flops;
  return flops;
}

TEST(EinsumOrder, TakesTheLeastArithmetic) {
  // The middle pair, then the first matrix, then the last.
  EXPECT_EQ(flops_of("ab,bc,cd,de", {{400, 200}, {200, 300}, {300, 100}, {100, 300}}), 2 * 26e6);
  // Too many to search: the narrow end must still go first.
  std::vector<Shape> shapes(12, {256, 256});
  shapes.back() = {256, 16};
  EXPECT_EQ(flops_of("ab,bc,cd,de,ef,fg,gh,hi,ij,jk,kl,lm", shapes), 11 * 2.0 * 256 * 256 * 16);
}

TEST(EinsumOrder, CopiesNoHeads) {
  const Tensor heads = empty({4, 128, 8, 64}, bf16, Device::meta());
  EXPECT_EQ(plan([&] { return einsum("bqhd,bkhd->bhqk", {heads, heads}); }).kernels.size(), 1U);
}

TEST(EinsumErrors, NameTheCause) {
  const Tensor a = ones({2, 3});
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        einsum("ij,jk", {a, a});
      },
      {"einsum", "einsum_test.cpp", "j has the sizes 3 and 2", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { einsum("ii", {ones({1, 3})}); }, {"i has the sizes 1 and 3"}));
  EXPECT_TRUE(throws<ShapeError>([&] { einsum("ijk...", {a}); }, {"does not name 2 axes"}));
  EXPECT_TRUE(throws<ShapeError>([&] { einsum("i", {a}); }, {"does not name 2 axes"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("ij,jk", {a}); }, {"2 terms for 1 operands"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("", {}); }, {"0 operands"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("i1", {a}); }, {"\"1\" is neither"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("...i...", {a}); }, {"\".\" is neither"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("ij->k", {a}); }, {"k is in no operand"}));
  EXPECT_TRUE(throws<Error>([&] { einsum("ij->ii", {a}); }, {"i twice"}));
  EXPECT_TRUE(throws<TypeError>([&] { einsum("ij", {a}, {.dtype = f16}); }, {"f16 cannot hold"}));
}

}  // namespace
}  // namespace snug::test
