// A profile as a table and as a trace.

#include "report/timings.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/labels.h"
#include "report/json.h"
#include "report/memory_map.h"

namespace snug {
namespace {

using detail::Json;

struct Group {
  const PlannedKernel* kernel;
  int64_t calls = 0;
  double seconds = 0;
};

std::vector<Group> dearest_first(const Profile& profile) {
  std::map<std::tuple<std::string, std::string, int64_t>, size_t> places;
  std::vector<Group> groups;
  for (size_t i = 0; i < profile.seconds.size(); ++i) {
    const PlannedKernel& kernel = profile.plan.kernels[i];
    const auto [place, is_new] =
        places.try_emplace({kernel.name, kernel.line.str(), kernel.traffic}, groups.size());
    if (is_new) groups.push_back({&kernel});
    ++groups[place->second].calls;
    groups[place->second].seconds += profile.seconds[i];
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::seconds);
  return groups;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

void detail::check_profile(const Profile& profile) {
  if (profile.seconds.size() != profile.plan.kernels.size()) {
    throw Error(fmt::format("a profile has {} times for {} kernels", profile.seconds.size(),
                            profile.plan.kernels.size()));
  }
}

std::string to_string(const Profile& profile) {
  detail::check_profile(profile);
  const double total = std::accumulate(profile.seconds.begin(), profile.seconds.end(), 0.0);
  constexpr std::string_view row = "\n  {:>10}  {:>6}  {:>5}  {:>10}  {:>7}  {:>9}  {:>7}  {}";
  std::string text = fmt::format("{} in {} kernels on {}", detail::format_seconds(total),
                                 profile.seconds.size(), profile.device);
  text += fmt::format(row, "time", "share", "calls", "each", "GB/s", "bandwidth", "TFLOP/s", "kernel");
  for (const auto& [kernel, calls, seconds] : dearest_first(profile)) {
    const double each = seconds / static_cast<double>(calls);
    const double bandwidth = ratio(static_cast<double>(kernel->traffic), each);
    text += fmt::format(
        row, detail::format_seconds(seconds), fmt::format("{:.1f}%", 100 * ratio(seconds, total)), calls,
        detail::format_seconds(each), fmt::format("{:.1f}", bandwidth / 1e9),
        profile.peak_bandwidth > 0 ? fmt::format("{:.0f}%", 100 * bandwidth / profile.peak_bandwidth) : "-",
        kernel->flops > 0 ? fmt::format("{:.1f}", ratio(kernel->flops, each) / 1e12) : "-",
        detail::label_of(kernel->name, kernel->line));
  }
  return text;
}

void save_trace(const std::string& path, const Profile& profile) {
  detail::check_profile(profile);
  const Plan& plan = profile.plan;
  const std::vector<int64_t> live = detail::live_arena_bytes(plan);
  Json events = Json::array(
      {{{"ph", "M"}, {"pid", 1}, {"name", "process_name"}, {"args", {{"name", profile.device}}}},
       {{"ph", "M"}, {"pid", 1}, {"tid", 1}, {"name", "thread_name"}, {"args", {{"name", "kernels"}}}}});
  // In whole nanoseconds, or rounding would make neighbours overlap, and Perfetto drop one of them.
  int64_t now = 0;
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; };
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const PlannedKernel& kernel = plan.kernels[i];
    const int64_t duration = std::llround(profile.seconds[i] * 1e9);
    Json arguments = {
        {"kernel", i}, {"source", kernel.line.str()}, {"bytes", kernel.traffic}, {"flops", kernel.flops}};
    if (profile.peak_bandwidth > 0)
      arguments["share of bandwidth"] =
          ratio(static_cast<double>(kernel.traffic), profile.seconds[i] * profile.peak_bandwidth);
    events.push_back({{"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"name", kernel.name},
                      {"ts", microseconds(now)},
                      {"dur", microseconds(duration)},
                      {"args", std::move(arguments)}});
    events.push_back({{"ph", "C"},
                      {"pid", 1},
                      {"name", "in use"},
                      {"ts", microseconds(now)},
                      {"args", {{"bytes", plan.peak - plan.arena + live[i]}}}});
    now += duration + 1;
  }
  detail::save_text(path, detail::json_text({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}}));
}

}  // namespace snug
