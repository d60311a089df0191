#pragma once

#include <snug/snug.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "listing.h"
#include "turn.h"

namespace bench {

/// As in peers/harness.py: `runs` timings, each of `inner` calls, after three calls to warm up.
struct Timing {
  int runs = 20;
  int inner = 1;
};

/// Whether the workloads run on meta tensors, to be planned without a GPU.
inline bool only_plans() { return snug::default_device().is_meta(); }

/// Whether each step's kernels are listed on stderr: its profile, or with --plan its plan.
inline bool lists_kernels = false;
/// Whether, with --plan, each step's `listing` is printed on stderr.
inline bool lists_sources = false;

/// One line of results. Make it when the inputs exist and before the capture: its peak memory and its time to
/// the first result count from then, so both include compiling and tuning.
class Measurement {
 public:
  /// `workload` is the name of the peer's line.
  explicit Measurement(std::string workload, std::string variant = "snug");

  /// Captures in a new pool, and adds the plan's figures to the line. With --plan it only plans, and then
  /// nothing is run on the graph that it returns.
  template <class Step, class... Inputs>
  snug::Graph<snug::detail::StepResult<Step, Inputs...>> capture(const snug::PoolOptions& options,
                                                                 Step&& step, const Inputs&... inputs) {
    if (only_plans()) {
      set_plan(snug::plan(options, step, inputs...));
      if (lists_sources) {
        const auto flat = snug::detail::flatten_step(step, std::index_sequence_for<Inputs...>{});
        fmt::print(stderr, "{} {}\n{}", workload_, variant_, listing(options, flat, {inputs...}));
      }
      return {};
    }
    snug::PoolOptions chosen = options;
    chosen.tune = options.tune && !only_compiles;
    pool_.emplace(snug::default_device(), chosen);
    auto graph = pool_->capture(step, inputs...);
    set_plan(graph.plan());
    if constexpr ((std::convertible_to<Inputs, snug::Tensor> && ...)) {
      if (lists_kernels) profile_ = [=] { return snug::profile(graph, inputs...); };
    }
    return graph;
  }

  /// In place of `capture`, for graphs that share a pool. Its totals are the plan, which the ledger must show
  /// from now on.
  void adopt(const snug::Pool& pool);

  /// Replays the graph, verifies it, times it and prints the line. Throws if it is wrong.
  void of_graph(const snug::AnyGraph& graph, const std::vector<snug::Tensor>& inputs, Timing timing = {});

  /// The same for any `step`. `check` runs after its first call, and throws if the result is wrong.
  void of_step(const std::function<void()>& step, const std::function<void()>& check, Timing timing = {});

  /// Adds a field to the line.
  void set(const std::string& field, double value) { fields_[field] = value; }
  /// Has the line say what share of `bandwidth`, in bytes a second, it takes to move `bytes` in the step's
  /// time less `allowance_ms`.
  void set_traffic(int64_t bytes, double bandwidth, double allowance_ms = 0);
  /// Prints the fields so far, for a workload that is not timed.
  void print() const;

 private:
  void set_plan(const snug::Plan& plan);
  /// What the ledger and the driver counted, to compare with the plan.
  void set_counts(int64_t ledger_peak);

  Turn turn_;
  std::string workload_;
  std::string variant_;
  std::chrono::steady_clock::time_point began_;
  std::map<std::string, double> fields_;
  std::optional<snug::Pool> pool_;
  std::function<snug::Profile()> profile_;
  bool uses_generator_ = false;
  int64_t peak_before_adopting_ = 0;
  /// The driver's count beyond snug's own before the capture: the context, and the modules loaded so far.
  int64_t driver_before_ = 0;
  double floor_ms_ = 0;
  double allowance_ms_ = 0;
};

/// Throws snug::Error with the report unless it is ok.
void require(const snug::Verification& verification);

/// The same for `verify` of the graph. Other processes may run meanwhile.
void require_verified(const snug::AnyGraph& graph, const std::vector<snug::Tensor>& inputs,
                      double largest_whole);

/// Throws snug::Error unless a step's result is that of its ops run one by one, but for a rounding in each of
/// so many kernels.
void require_as_eager(const snug::Tensor& got, const snug::Tensor& eager, int64_t kernels);

/// Captures, verifies and times a step, as `measure_variants` times its peer.
template <class Step, class... Inputs>
void measure_variant(const std::string& workload, const std::string& variant,
                     const snug::PoolOptions& options, Step&& step, const Inputs&... inputs) {
  Measurement measurement(workload, variant);
  const snug::AnyGraph graph = measurement.capture(options, step, inputs...);
  // Small samples, as a model has hundreds of kernels for the reference to repeat.
  const auto check = [&] { require_verified(graph, {inputs...}, 0x1p24); };
  measurement.of_step([&] { graph.replay({inputs...}); }, check, {.runs = 7, .inner = 10});
}

/// With the default options.
template <class Step, class... Inputs>
void measure(const std::string& workload, Step&& step, const Inputs&... inputs) {
  measure_variant(workload, "snug", {}, step, inputs...);
}

/// The loss, its gradients and an update, as a step that takes the arguments of `loss`.
template <class Loss>
auto training_step(const snug::optim::Optimizer& optimizer, Loss loss) {
  return [&optimizer, loss](const auto&... inputs) {
    const auto [value, grads] =
        snug::value_and_grad([&] { return loss(inputs...); }, optimizer.parameters().tensors());
    optimizer.step(grads);
    return value;
  };
}

double to_mib(int64_t bytes);
double seconds_since(std::chrono::steady_clock::time_point start);

/// Prints the line of a workload that failed.
void print_error(const std::string& workload, const std::string& message);

/// By name, which is that of its peer in torch_peers.py.
std::map<std::string, std::function<void()>>& workloads();

}  // namespace bench

/// Defines and registers a workload: `SNUG_WORKLOAD(permute_copy) { ... }`.
#define SNUG_WORKLOAD(name)                                      \
  static void name##_workload();                                 \
  [[maybe_unused]] static const bool name##_is_registered =      \
      bench::workloads().emplace(#name, name##_workload).second; \
  static void name##_workload()
