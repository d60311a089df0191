#include "harness.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace bench {
namespace {

using namespace snug;

double rounded(double value, double steps_per_unit) {
  return std::round(value * steps_per_unit) / steps_per_unit;
}

void print_line(const nlohmann::ordered_json& line) {
  fmt::print("{}\n", line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::fflush(stdout);
}

std::vector<double> sorted_ms(const std::function<void()>& step, Timing timing) {
  const auto repeat = [&](int count) {
    for (int i = 0; i < count; ++i) step();
  };
  repeat(3);
  std::vector<double> times(timing.runs);
  for (double& time : times) time = time_ms([&] { repeat(timing.inner); }) / timing.inner;
  std::sort(times.begin(), times.end());
  return times;
}

}  // namespace

Measurement::Measurement(std::string workload, std::string variant)
    : workload_(std::move(workload)), variant_(std::move(variant)) {
  if (!only_plans()) {
    generator_state();  // `set_counts` allows for it, also if no input was drawn.
    release_cached_memory();
    reset_peak_memory();
    driver_before_ = memory_stats().driver_used - memory_stats().reserved;
  }
  began_ = std::chrono::steady_clock::now();
}

void Measurement::set_plan(const Plan& plan) {
  set("kernels", static_cast<double>(plan.kernels.size()));
  set("plan_bytes", static_cast<double>(plan.peak));
  set("lower_bound_bytes", static_cast<double>(plan.lower_bound));
  set("arena_bytes", static_cast<double>(plan.arena));
  if (plan.host_peak > 0) {
    set("plan_host_bytes", static_cast<double>(plan.host_peak));
    set("fetched_MiB", to_mib(plan.fetched));
    set("stored_MiB", to_mib(plan.stored));
  }
  set("expected_ms", rounded(plan.expected_seconds * 1000, 10'000));
  if (only_plans()) set("plan_s", rounded(seconds_since(began_), 1000));
  if (only_plans() && lists_kernels) fmt::print(stderr, "{}\n{}\n", plan, kernel_table(plan));
  uses_generator_ = std::ranges::count(plan.buffers, "generator", &PlannedBuffer::name) > 0;
}

void Measurement::adopt(const Pool& pool) {
  pool_ = pool;
  const PoolStats stats = pool.stats();
  set("plan_bytes", static_cast<double>(stats.total));
  if (stats.host_total > 0) set("plan_host_bytes", static_cast<double>(stats.host_total));
  if (only_plans()) return set("plan_s", rounded(seconds_since(began_), 1000));
  peak_before_adopting_ = memory_stats().peak;
  reset_peak_memory();
}

void Measurement::set_counts(int64_t ledger_peak) {
  if (!pool_) return;
  // The generator that made the inputs lives on, whether or not the step draws from it.
  const int64_t generator = uses_generator_ ? 0 : round_up(generator_state().nbytes(), 256);
  set("ledger_bytes", static_cast<double>(ledger_peak - generator));
  // Whatever the workload, the arena ends in part of a page, and the allocator in part of a step. What is
  // idle beyond those is lost between tensors, and counts against the plan.
  const MemoryStats now = memory_stats();
  if (now.offloaded > 0) set("ledger_host_bytes", static_cast<double>(now.offloaded));
  const PoolStats pool = pool_->stats();
  const int64_t rounding = std::min(now.reserved - now.live, pool.reserved - pool.arena + 32_MiB);
  const int64_t overhead = driver_before_ + pool.driver_overhead + rounding;
  set("driver_bytes", static_cast<double>(now.driver_used - overhead));
  set("rounding_bytes", static_cast<double>(rounding));
  set("overhead_MiB", to_mib(overhead));
}

void Measurement::of_graph(const AnyGraph& graph, const std::vector<Tensor>& inputs, Timing timing) {
  of_step([&] { graph.replay(inputs); }, [&] { require_verified(graph, inputs, 0x1p29); }, timing);
}

void Measurement::of_step(const std::function<void()>& step, const std::function<void()>& check,
                          Timing timing) {
  if (only_plans()) return print();
  step();
  synchronize();
  if (only_compiles) return;
  set("first_s", rounded(seconds_since(began_), 100));
  const int64_t peak_before_check = memory_stats().peak;
  set_counts(peak_before_check);
  check();
  release_cached_memory();
  reset_peak_memory();

  const std::vector<double> times = sorted_ms(step, timing);
  set("ms", rounded((times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2, 10'000));
  set("min_ms", rounded(times.front(), 10'000));
  set("max_ms", rounded(times.back(), 10'000));
  if (floor_ms_ > 0) set("share_of_bandwidth", rounded(floor_ms_ / (fields_["ms"] - allowance_ms_), 1000));
  set("peak_MiB", to_mib(std::max({peak_before_adopting_, peak_before_check, memory_stats().peak})));
  set("reserved_MiB", to_mib(memory_stats().reserved));
  print();
  if (profile_) fmt::print(stderr, "{}\n", profile_());
}

void Measurement::set_traffic(int64_t bytes, double bandwidth, double allowance_ms) {
  if (only_plans()) return;
  set("copy_GB_per_s", std::round(bandwidth / 1e9));
  floor_ms_ = 1e3 * static_cast<double>(bytes) / bandwidth;
  allowance_ms_ = allowance_ms;
}

void Measurement::print() const {
  nlohmann::ordered_json line = {{"workload", workload_}, {"variant", variant_}};
  for (const auto& [field, value] : fields_) {
    line[field] =
        value == std::round(value) ? nlohmann::json(static_cast<int64_t>(value)) : nlohmann::json(value);
  }
  print_line(line);
}

void require(const Verification& verification) {
  if (!verification.ok()) throw Error(to_string(verification));
}

void require_verified(const AnyGraph& graph, const std::vector<Tensor>& inputs, double largest_whole) {
  const Turn aside(false);
  require(verify(graph, inputs, {.largest_whole = largest_whole}));
}

void require_as_eager(const Tensor& got, const Tensor& eager, int64_t kernels) {
  const Tensor expected = eager.to(f64);
  const auto error = sqrt(sum(square(got - expected)) / sum(square(expected))).item<double>();
  // Roundings add in squares.
  if (!(error <= epsilon(got.dtype()) * std::sqrt(static_cast<double>(kernels))))
    throw Error(fmt::format("its result differs from the eager one by {} of its norm", error));
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double to_mib(int64_t bytes) { return std::round(static_cast<double>(bytes) / 1_MiB); }

void print_error(const std::string& workload, const std::string& message) {
  print_line({{"workload", workload}, {"variant", "snug"}, {"error", message}});
}

std::map<std::string, std::function<void()>>& workloads() {
  static std::map<std::string, std::function<void()>> all;
  return all;
}

}  // namespace bench
