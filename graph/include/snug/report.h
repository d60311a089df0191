#pragma once

#include <snug/pool.h>

#include <string>
#include <vector>

// Plans and timings, for people and for tools. A file is replaced whole or not at all, and FormatError says
// why not.

namespace snug {

/// The members of the plan under their own names, with `fits`. Sizes are in bytes, and a budget that is
/// unlimited is null.
std::string to_json(const Plan& plan);

/// One replay, kernel by kernel.
struct Profile {
  Plan plan;
  /// For each of `plan.kernels`. On a GPU each includes a few microseconds for its launch and its timer, and
  /// no kernel overlaps another, so their sum is a little more than a plain replay takes.
  std::vector<double> seconds;
  std::string device;
  /// The bytes per second that the GPU's memory is rated for. 0 on the CPU.
  double peak_bandwidth = 0;
  /// For each kernel, the least time that the GPU's rated bandwidth and FLOP/s allow. Empty on the CPU.
  std::vector<double> roofline_seconds;

  /// The kernels of one nn::Scope and of the scopes inside it.
  struct ScopeTotal {
    /// Empty for the kernels that are in no scope.
    std::string scope;
    int64_t kernels = 0;
    double seconds = 0;
    double expected_seconds = 0;
    double roofline_seconds = 0;
  };
  /// The slowest first. Throws Error unless there is a time for each kernel.
  std::vector<ScopeTotal> by_scope() const;
};

/// Replays `graph` once with a timer between its kernels, and waits. State changes as in any replay. Replay
/// it a few times first, so that the GPU's clocks are up.
Profile profile(const AnyGraph& graph, const std::vector<Tensor>& inputs);

template <std::convertible_to<Tensor>... Inputs>
Profile profile(const AnyGraph& graph, const Inputs&... inputs) {
  return profile(graph, std::vector<Tensor>{inputs...});
}

/// A table of the kernels with the slowest first, and then one of the slowest scopes. Kernels of the same
/// name, line and shapes, such as those of a model's layers, share a row.
std::string to_string(const Profile& profile);

/// In Chrome's trace format, for Perfetto: the kernels, the bytes in use, and the totals of the scopes.
void save_trace(const std::string& path, const Profile& profile);

/// A picture of the plan, address against time, as one HTML file that loads nothing else.
void save_html(const std::string& path, const Plan& plan);
/// The same, with the kernels' times.
void save_html(const std::string& path, const Profile& profile);

}  // namespace snug

template <>
struct fmt::formatter<snug::Profile> : snug::detail::TextFormatter<snug::Profile> {};
