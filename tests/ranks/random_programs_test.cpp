#include "graph/random_program.h"
#include "ranks/job.h"

namespace snug::test {
namespace {

using Kind = RandomProgram::Kind;
using RandomShardedPrograms = OnEveryRank;

/// Every rank runs the program on the same sharded tensors, so all must get what one process does.
testing::AssertionResult matches_one_process(const RandomProgram& program, bool is_captured) {
  const Sharding sharding(world(), {.min_bytes = 0});
  std::vector<Tensor> whole = mirror(program.inputs(), world().device());
  std::vector<Tensor> sharded = sharding.make([&] {
    std::vector<Tensor> copies;
    for (const Tensor& t : whole) copies.push_back(empty_like(t).assign(t));
    return copies;
  });
  const auto step = sharding.wrap([&] { return program.step()(sharded); });
  seed(1);
  std::vector<Tensor> got = is_captured ? Pool().capture(step)() : step();
  for (const Tensor& t : sharded) got.push_back(sharding.gather(t));

  seed(1);
  std::vector<Tensor> expected = program.step()(whole);
  expected.insert(expected.end(), whole.begin(), whole.end());
  return program.agree(got, expected);
}

TEST_F(RandomShardedPrograms, GiveWhatOneProcessDoes) {
  SNUG_NEEDS_RANKS();
  const unsigned count = program_count(world().device().is_cuda() ? 3 : 15);
  unsigned refused = 0;
  for (const Kind kind : {Kind::integers, Kind::gradients}) {
    for (unsigned number = 0; number < count; ++number) {
      try {
        EXPECT_TRUE(matches_one_process(RandomProgram(kind, number), number % 2 == 0))
            << "program " << number;
      } catch (const Error& error) {
        // It writes the result of a dropout to a sharded tensor, and ranks may have seeds of their own.
        EXPECT_TRUE(kind == Kind::gradients && throws<Error>([] { throw; }, {"differ between ranks"}))
            << error.what();
        ++refused;
      }
    }
  }
  EXPECT_LE(refused, count / 2);
}

}  // namespace
}  // namespace snug::test
