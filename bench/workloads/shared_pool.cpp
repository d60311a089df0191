// Three graphs with temporaries of 1, 2 and 3 GiB in one pool, in every order of capture and of replay.

#include <algorithm>
#include <array>

#include "harness.h"

using namespace snug;

SNUG_WORKLOAD(shared_pool) {
  // A gather cannot be fused with what fills its table, so the temporary is really in memory.
  const auto step = [](int64_t gibibytes) {
    return [gibibytes] {
      const Tensor noise = randn({gibibytes << 28});
      return sum(take(noise, arange(0, noise.size(), 256)));
    };
  };
  {
    bench::Measurement largest("shared_pool", "snug: the largest alone");
    largest.of_graph(largest.capture({}, step(3)), {});
    if (bench::only_plans()) return;
  }
  std::array<float, 4> expected{};
  for (const int size : {1, 2, 3}) {
    seed(size);
    expected.at(size) = Pool().capture(step(size))().item<float>();
  }

  bench::Measurement measurement("shared_pool");
  int64_t most_reserved = 0;
  std::array order = {1, 2, 3};
  do {
    Pool pool;
    std::array<Graph<>, 4> graphs;
    for (const int size : order) graphs.at(size) = pool.capture(step(size));
    std::array replays = {1, 2, 3};
    do {
      for (const int size : replays) {
        seed(size);
        if (graphs.at(size)().item<float>() != expected.at(size))
          throw Error("a graph gives another sum in a shared pool");
      }
    } while (std::next_permutation(replays.begin(), replays.end()));
    if (most_reserved == 0) {
      for (const int size : {1, 2}) bench::require(verify(graphs.at(size)));
    }
    most_reserved = std::max(most_reserved, pool.stats().reserved);
    measurement.set("largest_need_MiB", static_cast<double>(graphs[3].plan().arena) / 1_MiB);
  } while (std::next_permutation(order.begin(), order.end()));
  measurement.set("reserved_MiB", bench::to_mib(most_reserved));
  measurement.print();
}
