// What a capture accepts, and how a replay binds its inputs, outputs and state.

#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(Replay, each_device);

TEST_P(Replay, CaptureRunsNothingAndStateIsLive) {
  const Tensor total = zeros({3});
  const Tensor rate = full({}, 1.0);
  const auto graph = Pool().capture([&](const Tensor& x) { total += rate * x; }, Spec{{3}});
  EXPECT_TRUE(has_values(total, {0, 0, 0}));
  const Tensor x = tensor_of({1, 2, 3});
  for (int i = 0; i < 4; ++i) graph(x);
  EXPECT_TRUE(has_values(total, {4, 8, 12}));
  rate.assign(-2);
  graph(x);
  EXPECT_TRUE(has_values(total, {2, 4, 6}));
}

TEST_P(Replay, ReturnsWhatTheStepReturns) {
  const Tensor state = tensor_of({5, 6});
  const auto step = [&](const Tensor& x) {
    const Tensor y = x + 1;
    return std::tuple(y, flip(y), slice(y, 0, 1, 2), x, state, zeros({0, 3}));
  };
  const Tensor x = tensor_of({1, 2});
  const auto [y, flipped, part, same, copy, nothing] = Pool().capture(step, x)(x);
  state.assign(0);
  x.assign(0);
  EXPECT_TRUE(has_values(y, {2, 3}));
  EXPECT_TRUE(has_values(flipped, {3, 2}));
  EXPECT_TRUE(has_values(part, {3}));
  EXPECT_TRUE(has_values(same, {1, 2}));
  EXPECT_TRUE(has_values(copy, {5, 6}));
  EXPECT_EQ(nothing.shape(), (Shape{0, 3}));
  EXPECT_TRUE(Pool().capture([] { return std::vector<Tensor>{}; })().empty());
}

TEST_P(Replay, OutputsStayValidAndInputsMayMove) {
  // The product's kernel is a library's, and both of its addresses change every time.
  const Tensor w = randn({64, 64});
  const auto step = [&](const Tensor& x) { return matmul(x, w); };
  const auto graph = Pool().capture(step, Spec{{32, 64}});
  const Tensor batches = randn({6, 32, 64});
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < 6; ++i) outputs.push_back(graph(select(batches, 0, i)));
  EXPECT_TRUE(close(stack(outputs), matmul(batches.to(f64), w.to(f64))));
}

TEST_P(Replay, AllocatesNothing) {
  const Tensor w = randn({64, 64});
  const auto graph = Pool().capture([&](const Tensor& x) { return softmax(matmul(x, w)); }, Spec{{32, 64}});
  const Tensor x = randn({32, 64});
  const Tensor other = randn({32, 64});
  int64_t allocations = memory_stats().allocations;
  for (int i = 0; i < 5; ++i) graph(i % 2 == 0 ? x : other);
  EXPECT_EQ(memory_stats().allocations, allocations);

  // Holding one output across the next replay takes a second buffer, once.
  Tensor y = graph(graph(x));
  allocations = memory_stats().allocations;
  for (int i = 0; i < 5; ++i) y = graph(y);
  EXPECT_EQ(memory_stats().allocations, allocations);
}

TEST_P(Replay, TakesInputsInAnyLayout) {
  const auto graph = Pool().capture([](const Tensor& x) { return x * 2; }, Spec{{2, 2}});
  const Tensor data = arange(5, f32);
  EXPECT_TRUE(has_values(graph(transpose(reshape(slice(data, 0, 0, 4), {2, 2}))), {0, 4, 2, 6}));
  EXPECT_TRUE(has_values(graph(reshape(slice(data, 0, 1, 5), {2, 2})), {2, 4, 6, 8}));
  EXPECT_TRUE(has_values(graph(broadcast_to(select(data, 0, 3), {2, 2})), {6, 6, 6, 6}));
}

TEST_P(Replay, WritesToInputs) {
  const auto graph =
      Pool().capture([](const Tensor& x, const Tensor& y) { x += flip(y); }, Spec{{3}}, Spec{{3}});
  const Tensor data = arange(6, f32);
  const Tensor odd = slice(data, 0, 1, {}, 2);
  graph(odd, ones({3}));
  EXPECT_TRUE(has_values(data, {0, 2, 2, 4, 4, 6}));
  const Tensor both = tensor_of({1, 2, 4});
  graph(both, both);
  EXPECT_TRUE(has_values(both, {5, 4, 5}));
  EXPECT_TRUE(throws<ShapeError>([&] { graph(broadcast_to(ones({1}), {3}), both); }, {"broadcast"}));
}

TEST_P(Replay, FindsTheOneOverlapAmongManyWrittenInputs) {
  const Tensor matrix = zeros({2, 40});
  std::vector<Tensor> columns = chunk(matrix, 40, 1);
  const auto step = [](const std::vector<Tensor>& all) {
    for (const Tensor& t : all) t += 1;
    return std::vector<Tensor>();
  };
  const AnyGraph graph = Pool().capture_list(step, {columns.begin(), columns.end()});
  graph.replay(columns);
  EXPECT_TRUE(equal(matrix, ones({2, 40})));
  for (const Tensor& other : {columns[30], reshape(slice(flatten(matrix), 0, 47, 49), {2, 1})}) {
    columns[7] = other;
    EXPECT_TRUE(throws<CaptureError>([&] { graph.replay(columns); }, {"input 7"}));
  }
}

TEST_P(Replay, ReadsAnInputThatIsAlsoStateFirst) {
  const Tensor state = arange(5000, f32);
  Pool().capture([&](const Tensor& x) { state.assign(flip(x)); }, state)(state);
  EXPECT_TRUE(equal(state, flip(arange(5000, f32))));
}

Tensor wrapped_again(const Tensor& t) { return from_pointer(t.data(), t.spec(), t.device()); }

TEST_P(Replay, FindsAnInputInItsStateByAddress) {
  const Tensor expected = flip(arange(5000, f32));
  for (const bool wraps_input : {true, false}) {
    const Tensor owner = arange(5000, f32), alias = wrapped_again(owner);
    const Tensor &w = wraps_input ? owner : alias, &input = wraps_input ? alias : owner;
    Pool().capture([&](const Tensor& x) { w.assign(flip(x)); }, w.spec())(input);
    EXPECT_TRUE(equal(w, expected));

    const auto writes_input = Pool().capture([&](const Tensor& x) { x.assign(flip(w)); }, w.spec());
    EXPECT_TRUE(throws<CaptureError>([&] { writes_input(input); }, {"input 0", "shares memory"}));
    EXPECT_TRUE(throws<CaptureError>([&] { EmbeddedStep(writes_input, {input}); }, {"input 0"}));
  }
}

TEST_P(Replay, BindsDisjointPartsOfOneBuffer) {
  const Tensor buffer = arange(8, f32);
  const Tensor front = slice(buffer, 0, 0, 4), back = slice(buffer, 0, 4, 8);
  const auto graph = Pool().capture(
      [&](const Tensor& x) {
        front += 1;
        x += flip(front);
      },
      back);
  const Tensor alias = wrapped_again(back);
  const int64_t allocations = memory_stats().allocations;
  graph(back);
  graph(alias);
  EXPECT_EQ(memory_stats().allocations, allocations);
  EXPECT_TRUE(has_values(buffer, {2, 3, 4, 5, 13, 12, 11, 10}));
  EXPECT_TRUE(throws<CaptureError>([&] { graph(slice(buffer, 0, 3, 7)); }, {"shares memory"}));

  const Tensor even = slice(buffer, 0, 0, {}, 2), odd = slice(buffer, 0, 1, {}, 2);
  Pool().capture([&](const Tensor& x) { x.assign(even); }, Spec{{4}})(odd);
  EXPECT_TRUE(has_values(buffer, {2, 2, 4, 4, 13, 13, 11, 11}));
}

TEST_P(Replay, KnowsStateThatWasWrappedTwice) {
  const Tensor w = arange(4, f32);
  const Tensor tail = wrapped_again(slice(w, 0, 1, 4));
  const auto graph = Pool().capture([&] {
    const Tensor before = tail * 2;
    w += 10;
    return before + flip(tail);
  });
  EXPECT_TRUE(has_values(graph(), {15, 16, 17}));
  EXPECT_EQ(graph.plan().state, round_up(w.nbytes(), 256));

  const Tensor head = wrapped_again(slice(w, 0, 0, 3));
  EXPECT_TRUE(has_values(Pool().capture([&] { return head + tail; })(), {21, 23, 25}));
  EXPECT_TRUE(throws<CaptureError>([&] { Pool().capture([&] { head.assign(tail); }); },
                                   {"share memory", "replay_test.cpp"}));
}

TEST_P(Replay, StartsFromFreshConstants) {
  const auto graph = Pool().capture([] { return from_vector<float>({1, 2}, {2}) += 1; });
  graph();
  EXPECT_TRUE(has_values(graph(), {2, 3}));
}

TEST_P(Replay, DrawsWhatEagerCallsDraw) {
  const auto step = [] { return rand({100}) + 2 * rand({100}); };
  const auto graph = Pool().capture(step);
  seed(7);
  const std::vector<Tensor> eager = {step(), step()};
  EXPECT_FALSE(equal(eager[0], eager[1]));
  seed(7);
  EXPECT_TRUE(close(graph(), eager[0]));
  EXPECT_TRUE(close(graph(), eager[1]));
}

TEST_P(Replay, RefusesOtherInputs) {
  const auto graph = Pool().capture([](const Tensor& x) { return -x; }, Spec{{2, 3}});
  EXPECT_TRUE(throws<ShapeError>([&] { graph(zeros({3, 2})); }, {"(3, 2)", "(2, 3)"}));
  EXPECT_TRUE(throws<TypeError>([&] { graph(zeros({2, 3}, f64)); }, {"f64", "f32"}));
  EXPECT_TRUE(throws<CaptureError>([&] { graph(zeros({2, 3}, Device::meta())); }, {"meta"}));
  EXPECT_TRUE(throws<CaptureError>([&] { graph(); }, {"1 inputs"}));
  EXPECT_TRUE(throws<Error>([] { Graph<>()(); }, {"no captured step"}));
}

TEST_P(Replay, ReportsABadIndexAndGoesOn) {
  const Tensor table = arange(5, f32);
  const auto graph = Pool().capture([&](const Tensor& i) { return take(table, i) * 2; }, Spec{{2}, i64});
  EXPECT_TRUE(throws<IndexError>(
      [&] {
        graph(tensor_of({1, 7}, i64)).to_vector<float>();
      },
      {"take", "7", "5"}));
  EXPECT_TRUE(has_values(graph(tensor_of({1, -1}, i64)), {2, 8}));
}

TEST_P(Replay, AHostReadNamesItsLine) {
  Pool pool;
  const Tensor rate = full({}, 0.5);
  const std::string line = fmt::format("replay_test.cpp:{}", __LINE__ + 1);
  const auto reads = [](const Tensor& x) { return x * sum(x).item<float>(); };
  EXPECT_TRUE(throws<CaptureError>([&] { pool.capture(reads, Spec{{3}}); }, {line}));
  EXPECT_TRUE(throws<CaptureError>([&] { pool.capture([&] { return full({}, rate.item<float>()); }); }));
  EXPECT_TRUE(
      throws<CaptureError>([&] { pool.capture([] { (void)to_string(ones({2})); }); }, {"debug_print"}));
  EXPECT_TRUE(throws<CaptureError>([&] { pool.capture([] { seed(1); }); }, {"seed"}));
  EXPECT_TRUE(throws<CaptureError>([&] { pool.capture([&] { pool.capture([] {}); }); }));
  EXPECT_EQ(pool.stats().total, 0);
  EXPECT_EQ(pool.stats().graphs, 0);
  EXPECT_EQ(pool.capture([&] { return rate * 4; })().item<float>(), 2);
}

TEST_P(Replay, AnEscapedTensorNamesWhereItWasMade) {
  Tensor escaped;
  const std::string line = fmt::format("replay_test.cpp:{}", __LINE__ + 1);
  const auto graph = Pool().capture([&](const Tensor& x) { escaped = x + 1; }, Spec{{3}});
  EXPECT_TRUE(throws<CaptureError>([&] { escaped * 2; }, {"escaped", line}));
  EXPECT_TRUE(throws<CaptureError>([&] { escaped.to_vector<float>(); }, {"escaped"}));
  EXPECT_TRUE(throws<CaptureError>([&] { graph(escaped); }, {"escaped"}));
  EXPECT_TRUE(throws<CaptureError>([&] { Pool().capture([&] { return -escaped; }); }, {"escaped"}));
}

TEST_P(Replay, DebugPrintPrintsEachTime) {
  const auto graph = Pool().capture(
      [](const Tensor& x) {
        debug_print("{} twice", x * 2);
        debug_print("given", x);
      },
      Spec{{2}});
  testing::internal::CaptureStdout();
  const Tensor first = tensor_of({1, 2});
  graph(first);
  graph(tensor_of({3, 4}));
  synchronize();
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "{} twice: [2, 4] f32 (2,)\ngiven: [1, 2] f32 (2,)\n{} twice: [6, 8] f32 (2,)\ngiven: [3, 4] f32 "
            "(2,)\n");
}

TEST(Dot, ShowsKernelsAndKeepsNamesAsText) {
  const Tensor w = zeros({4, 4}).set_name("a\"];\\N\n&lt;");
  const std::string dot =
      Pool().capture([&](const Tensor& x) { return softmax(matmul(x, w)); }, Spec{{4, 4}}).dot();
  EXPECT_TRUE(internal::mentions(dot, {"digraph", "matmul", "softmax", "k0 -> k1",
                                       R"dot(label="a\"];\\N &amp;lt;\nstate f32 (4, 4)")dot"}));
}

}  // namespace
}  // namespace snug::test
