#include "gemm/cuda/race.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "cuda/capture.h"

namespace snug::gemm {
namespace {

using cuda::check;
using cuda::new_event;
using cuda::Owned;

constexpr int rounds = 4;
/// A candidate that trails the leader by this factor after the warm-up and one more round is not timed again.
constexpr float hopeless = 1.2F;
/// A smaller lead is within the noise.
constexpr float clear_lead = 1.01F;

struct Runner {
  Owned<cudaGraphExec_t> graph;
  Owned<cudaEvent_t> start = new_event();
  Owned<cudaEvent_t> stop = new_event();
  /// Noise only ever adds time, so the least is the best estimate.
  float best_ms = std::numeric_limits<float>::infinity();

  void enqueue(cudaStream_t stream) const {
    check(cudaEventRecord(start.get(), stream), "cudaEventRecord");
    check(cudaGraphLaunch(graph.get(), stream), "cudaGraphLaunch");
    check(cudaEventRecord(stop.get(), stream), "cudaEventRecord");
  }

  void await_time() {
    check(cudaEventSynchronize(stop.get()), "cudaEventSynchronize");
    best_ms = std::min(best_ms, cuda::elapsed_ms(start.get(), stop.get()));
  }
};

}  // namespace

size_t fastest_candidate(size_t count, int repeats, const EnqueueCandidate& enqueue, Device gpu,
                         cudaStream_t stream) {
  std::vector<Runner> runners;
  for (size_t candidate = 0; candidate < count; ++candidate) {
    // Timed as a graph, since the host takes longer to launch a small kernel than the GPU to run it.
    cuda::Capture capture(gpu);
    for (int i = 0; i < repeats; ++i) enqueue(candidate, capture.stream());
    runners.push_back({cuda::instantiate(capture.end().get())});
  }

  // They take turns, so that a drifting clock favours none.
  const auto leader = [&] { return std::ranges::min_element(runners, {}, &Runner::best_ms); };
  for (int round = 0; round < rounds; ++round) {
    std::vector<Runner*> contenders;
    for (Runner& runner : runners) {
      if (round < 2 || runner.best_ms < hopeless * leader()->best_ms) contenders.push_back(&runner);
    }
    for (const Runner* runner : contenders) runner->enqueue(stream);
    for (Runner* runner : contenders) runner->await_time();
  }
  return runners[0].best_ms > clear_lead * leader()->best_ms ? leader() - runners.begin() : 0;
}

}  // namespace snug::gemm
