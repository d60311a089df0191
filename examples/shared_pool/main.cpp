// Graphs in one pool need the memory of the largest, not the sum, whatever the order in which they are
// captured.

#include <snug/snug.h>

#include "common/command_line.h"

using namespace snug;

int main(int argc, char** argv) {
  int64_t unit = 1_GiB;
  std::vector<int64_t> factors = {1, 2, 3};
  return example::CommandLine("Captures graphs with temporaries of several sizes into one pool.")
      .bytes("--unit", unit, "A temporary is a multiple of this")
      .option("--factors", factors, "The multiples, in the order of capture")
      .run(argc, argv, [&] {
        Pool pool;
        std::vector<Graph<>> graphs;
        for (const int64_t factor : factors) {
          graphs.push_back(pool.capture([&] {
            const Tensor noise = randn({checked_mul(factor, unit) / 4});
            return sum(
                take(noise, arange(0, noise.size(), 256)));  // A gather needs all of `noise` in memory.
          }));
          fmt::print("a graph that needs {}: the pool holds {}\n", format_bytes(graphs.back().plan().arena),
                     format_bytes(pool.stats().reserved));
        }
        bool all_right = true;
        for (const Graph<>& graph : graphs) {
          const Verification check = verify(graph);
          fmt::print("{}\n", check);
          all_right &= check.ok();
        }
        return all_right;
      });
}
