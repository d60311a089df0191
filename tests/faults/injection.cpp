#include "faults/injection.h"

namespace snug::test {

void forget_dead_tensors() {
  constexpr int most_notes = 10'000;
  for (int i = 0; i < most_notes; ++i) {
    const int64_t held = heap_fault.held;
    empty({1}, Device::cpu());
    if (heap_fault.held < held) return;
  }
}

int64_t fail_each_in_turn(Fault& fault, const std::function<void()>& action,
                          const std::function<void(const std::exception_ptr&)>& after) {
  for (int64_t turn = 1; !testing::Test::HasFailure(); ++turn) {
    std::exception_ptr thrown;
    fault.countdown = turn;
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    const bool has_struck = fault.countdown.exchange(0) <= 0;
    EXPECT_TRUE(has_struck || !thrown) << "it throws with no fault";
    after(thrown);
    EXPECT_FALSE(testing::Test::HasFailure()) << "when call " << turn << " fails";
    if (!has_struck) return turn - 1;
  }
  return 0;
}

Tensor SmallStep::operator()(const Tensor& x) const {
  calls_ += 1;
  const Tensor grad = value_and_grad([&] { return mean(tanh(matmul(x, weight_))); }, {weight_}).grads[0];
  return abs(rfft(grad));
}

testing::AssertionResult SmallStep::replays(const Graph<>& graph) const {
  const auto before = calls_.item<int64_t>();
  const Tensor result = graph(input_);
  if (calls_.item<int64_t>() != before + 1) return testing::AssertionFailure() << "the state is wrong";
  return close(result, expected_);
}

}  // namespace snug::test
