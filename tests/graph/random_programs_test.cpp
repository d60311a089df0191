// Seeded programs of views, overlapping writes, reductions and products, optimised against op by op. They
// work on integers, so the results must be equal. SNUG_RANDOM_PROGRAMS sets how many there are.

#include <snug/snug.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "ir/trace.h"
#include "passes/passes.h"
#include "support/emulator.h"
#include "support/fixtures.h"
#include "verify/reference_run.h"

namespace snug::test {
namespace {

class RandomProgram {
 public:
  RandomProgram(unsigned seed, std::vector<Tensor> inputs) : random_(seed), values_(std::move(inputs)) {}

  std::vector<Tensor> run() {
    for (int64_t ops = 4 + below(24); ops > 0; --ops) values_.push_back(next());
    return {values_.back(), pick(), pick()};
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  int64_t axis_of(const Tensor& t) { return below(t.ndim()); }
  /// Recent values are likelier, so that chains form.
  Tensor pick() { return values_[values_.size() - 1 - below(1 + below(std::ssize(values_)))]; }

  Tensor view_of(const Tensor& t) {
    const int64_t axis = axis_of(t);
    const int64_t size = t.shape(axis);
    switch (below(5)) {
      case 0: return transpose(t, axis, axis_of(t));
      case 1: return flip(t, axis);
      case 2: {
        const int64_t start = below(size);
        return slice(t, axis, start, size, 1 + below(2));
      }
      case 3: return unflatten(t, axis, {-1, std::gcd(size, 2 + below(3))});
      default: return flatten(t, axis, std::min(axis + 1, t.ndim() - 1));
    }
  }

  /// An earlier value that broadcasts to `t`, through a view if need be.
  Tensor partner_of(const Tensor& t) {
    for (int attempt = 0; attempt < 20; ++attempt) {
      Tensor other = attempt % 2 == 0 ? pick() : view_of(pick());
      const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
      if (other.ndim() <= t.ndim() &&
          std::equal(other.shape().rbegin(), other.shape().rend(), t.shape().rbegin(), fits))
        return other;
      if (other.size() == t.size()) return reshape(other, t.shape());
    }
    return flip(t, axis_of(t));
  }

  Tensor next() {
    const Tensor t = pick();
    const int64_t axis = axis_of(t);
    switch (below(16)) {
      case 0: return t + partner_of(t);
      case 1: return t * partner_of(t);
      case 2: return where(t > partner_of(t), t, -t);
      case 3: return t * 3 - 1;
      case 4: return sum(t, axis, true);
      case 5: return t - max(t, axis, true);
      case 6: return argmax(t, axis, true);
      case 7: return t += partner_of(t);
      case 8: return t.assign(partner_of(t));
      case 9: return clone(t);
      case 10: return t.size() > 4000 ? t.to(i32) : concat({t, t * 2}, axis);
      case 11: return take_along_axis(t, partner_of(t) * ones_like(t) % t.shape(axis), axis);
      case 12: return t.ndim() < 2 || t.shape(-2) > 64 ? cumsum(t, axis) : matmul(t, transpose(t));
      default: return view_of(t);
    }
  }

  std::mt19937 random_;
  std::vector<Tensor> values_;
};

unsigned program_count(unsigned usual) {
  const char* given = std::getenv("SNUG_RANDOM_PROGRAMS");
  return given != nullptr ? std::stoul(given) : usual;
}

std::vector<Tensor> inputs_for(unsigned seed) {
  const Shape shape = seed % 4 == 0 ? Shape{72, 72} : Shape{4, 6, 6};
  return {sample(shape, i64, {-9, 9}), sample(shape, i32, {-9, 9}), sample({shape.back()}, i64, {-9, 9})};
}

detail::FlatStep program(unsigned seed) {
  return [seed](std::vector<Tensor>& inputs) { return RandomProgram(seed, inputs).run(); };
}

constexpr std::array captured_modes = {Mode::cpu_captured, Mode::gpu_captured};
SNUG_SUITE(RandomPrograms, captured_modes);

TEST_P(RandomPrograms, MatchOpByOp) {
  for (unsigned seed = 0; seed < program_count(device().is_cuda() ? 30 : 1000); ++seed) {
    ASSERT_TRUE(list_matches_reference(program(seed), inputs_for(seed))) << "seed " << seed;
  }
}

TEST(FusedKernels, MatchOpByOpOnTheEmulator) {
  for (unsigned seed = 0; seed < program_count(1000) / 50; ++seed) {
    std::vector<Tensor> inputs = inputs_for(seed);
    const auto check = [&](std::string_view pass, const detail::Ir& ir) {
      EXPECT_NO_THROW(check_ir(ir)) << pass << ", seed " << seed;
    };
    const detail::Ir ir =
        detail::optimize(detail::trace(program(seed), {inputs.begin(), inputs.end()}, Device::cpu()), check);

    detail::ReferenceRun memory;
    for (size_t i = 0; i < inputs.size(); ++i) memory.get(ir.inputs[i]).assign(inputs[i]);
    for (Node node : ir.nodes) {
      detail::transform_operands(node, [&](const Tensor& t) { return memory.get(t); });
      EmulatedGpu().record(std::move(node));
    }
    const std::vector<Tensor> expected = program(seed)(inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      ASSERT_TRUE(equal(memory.get(ir.outputs[i]), expected[i])) << "seed " << seed;
    for (size_t i = 0; i < inputs.size(); ++i)
      ASSERT_TRUE(equal(memory.get(ir.inputs[i]), inputs[i])) << "seed " << seed;
  }
}

}  // namespace
}  // namespace snug::test
