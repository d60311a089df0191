// Steps that leave a traced tensor behind: as state, which a replay could not follow, or to no effect.

#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(KeptState, each_device);

std::string line(int number) { return fmt::format("kept_state_test.cpp:{}", number); }

template <class Step>
testing::AssertionResult is_refused(Step step, int line_number) {
  Pool pool;
  const auto result =
      throws<CaptureError>([&] { pool.capture(step, Spec{{1}}); }, {"use assign", line(line_number)});
  return pool.stats().graphs == 0 ? result : testing::AssertionFailure() << "the pool has a graph";
}

TEST_P(KeptState, RebindingIsRefusedAndAssignLearns) {
  for (const bool has_second_handle : {false, true}) {
    Tensor w = ones({1});
    const Tensor other = has_second_handle ? w : Tensor();
    const auto step = [&](const Tensor& rate) {
      const auto [loss, grads] = value_and_grad([&] { return sum(w * w); }, {w});
      w = w - rate * grads[0];
      return loss;
    };
    EXPECT_TRUE(is_refused(step, __LINE__ - 3));
  }

  const Tensor w = ones({1}), rate = full({1}, 0.25);
  const auto graph = Pool().capture([&] {
    const auto [loss, grads] = value_and_grad([&] { return sum(w * w); }, {w});
    w.assign(w - rate * grads[0]);
    return loss;
  });
  for (const double loss : {1.0, 0.25, 0.0625}) EXPECT_TRUE(has_values(graph(), {loss}));
}

TEST_P(KeptState, StateThatIsMadeLazilyIsRefused) {
  Tensor moment;
  const auto in_place = [&](const Tensor& x) {
    if (!moment.defined()) moment = zeros({1});
    return moment += x;
  };
  EXPECT_TRUE(is_refused(in_place, __LINE__ - 3));

  Tensor calls;
  const auto counts = [&](const Tensor& x) {
    if (!calls.defined()) calls = from_vector<float>({0}, {1});
    return x * (calls += 1);
  };
  EXPECT_TRUE(is_refused(counts, __LINE__ - 3));

  Tensor weight;
  const auto draws = [&](const Tensor& x) { return x * (weight.defined() ? weight : weight = randn({1})); };
  EXPECT_TRUE(is_refused(draws, __LINE__ - 1));

  const Tensor w = ones({1});
  Tensor initial;
  const auto drift = [&](const Tensor&) { return w - (initial.defined() ? initial : initial = clone(w)); };
  EXPECT_TRUE(is_refused(drift, __LINE__ - 1));
}

TEST_P(KeptState, OtherWaysToCarryAValueAreRefused) {
  Tensor time = zeros({1});
  EXPECT_TRUE(is_refused([&](const Tensor& x) { return x * (time = time + 1); }, __LINE__));

  Tensor scale = ones({1});
  const auto rescales = [&](const Tensor& x) { return x * std::exchange(scale, full({1}, 2.0)); };
  EXPECT_TRUE(is_refused(rescales, __LINE__ - 1));

  Tensor cache = zeros({0});
  EXPECT_TRUE(is_refused([&](const Tensor& x) { return sum(cache = concat({cache, x})); }, __LINE__));

  Tensor previous = zeros({1});
  EXPECT_TRUE(is_refused([&](const Tensor& x) { return x - std::exchange(previous, x); }, __LINE__));

  Tensor delayed = zeros({1});
  EXPECT_TRUE(is_refused([&](const Tensor& x) { return std::exchange(delayed, x * 2); }, __LINE__));
}

TEST(KeptStateInPlans, IsRefusedAlsoInAShardedStep) {
  Tensor w = ones({1}, Device::meta());
  const auto step = [&](const Tensor& x) { return w = w - x; };
  const int number = __LINE__ - 1;
  const Tensor x = ones({1}, Device::meta());
  EXPECT_TRUE(throws<CaptureError>([&] { plan(step, x); }, {"use assign", line(number)}));
  w = ones({1}, Device::meta());
  const Sharding sharding(World::meta(2));
  EXPECT_TRUE(throws<CaptureError>([&] { plan(sharding.wrap(step), x); }, {"use assign", line(number)}));
}

TEST_P(KeptState, AnEscapeThatChangesNoResultWorks) {
  Tensor activation, table;
  std::vector<Tensor> history;
  const auto step = [&](const Tensor& x) {
    if (!table.defined()) table = arange(2, f32) + from_vector<float>({10, 20}, {2});
    history.push_back(x);
    activation = x + table;
    return activation * 2;
  };
  const auto graph = Pool().capture(step, Spec{{2}});
  EXPECT_TRUE(has_values(graph(tensor_of({1, 2})), {22, 46}));
  EXPECT_TRUE(has_values(graph(tensor_of({0, 0})), {20, 42}));
}

TEST_P(KeptState, AStepThatCannotBeCalledTwiceWorks) {
  std::vector<double> factors = {3};
  Tensor kept;
  const auto step = [&](const Tensor& x) {
    kept = x * factors.at(0);
    factors.clear();
    return kept;
  };
  EXPECT_TRUE(has_values(Pool().capture(step, Spec{})(full({}, 2.0)), {6}));
}

TEST_P(KeptState, AStepWithoutAnEscapeIsCalledOnce) {
  int calls = 0;
  const Tensor w = ones({4, 4});
  const auto step = [&](Tensor& x) {
    ++calls;
    Tensor out;
    const auto block = [&](const Tensor& in) { return softmax(matmul(in, w)) * rand({4}); };
    x = x + 1;
    w -= value_and_grad([&] { return sum(out = checkpoint(block, x)); }, {w}).grads[0];
    return abs(rfft(out));
  };
  Pool().capture(step, Spec{{4, 4}});
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace snug::test
