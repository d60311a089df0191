#include "report/memory_map.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>

namespace snug {
namespace {

using BufferList = std::vector<const PlannedBuffer*>;

bool is_in_arena(const PlannedBuffer& buffer) { return buffer.offset >= 0; }

std::string table(BufferList buffers, size_t most_rows) {
  std::stable_sort(buffers.begin(), buffers.end(),
                   [](const auto* a, const auto* b) { return a->bytes > b->bytes; });
  constexpr std::string_view row = "\n  {:>11}  {:<9}  {:>11}  {:<9}  {:<24}  {}";
  std::string text = fmt::format(row, "size", "role", "offset", "kernels", "tensor", "from");
  int64_t left_out = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const PlannedBuffer& buffer = *buffers[i];
    if (i >= most_rows) {
      left_out += buffer.bytes;
      continue;
    }
    const bool is_placed = is_in_arena(buffer);
    std::string origin = buffer.name.empty() ? "" : buffer.name + " ";
    if (buffer.line.line != 0)
      origin += fmt::format("({}:{})", std::filesystem::path(buffer.line.file).filename().string(),
                            buffer.line.line);
    text +=
        fmt::format(row, format_bytes(buffer.bytes), detail::role_name(buffer.role),
                    is_placed ? format_bytes(buffer.offset) : "-",
                    is_placed ? fmt::format("{}-{}", buffer.first, buffer.last) : "all", buffer.spec, origin);
  }
  if (buffers.size() > most_rows)
    text += fmt::format("\n  {:>11}  in {} more", format_bytes(left_out), buffers.size() - most_rows);
  return text;
}

}  // namespace

std::string_view detail::role_name(PlannedBuffer::Role role) {
  constexpr std::array names = {"state", "input", "output", "temporary", "workspace"};
  return names.at(static_cast<size_t>(role));
}

std::string detail::buffers_at_peak(const Plan& plan) {
  std::vector<int64_t> live(plan.kernels.size() + 1, 0);
  for (const PlannedBuffer& buffer : plan.buffers) {
    if (!is_in_arena(buffer)) continue;
    live[buffer.first] += buffer.bytes;
    live[buffer.last + 1] -= buffer.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const int64_t fullest = std::max_element(live.begin(), live.end()) - live.begin();

  BufferList alive;
  for (const PlannedBuffer& buffer : plan.buffers) {
    if (!is_in_arena(buffer) || (buffer.first <= fullest && fullest <= buffer.last)) alive.push_back(&buffer);
  }
  return table(alive, 8);
}

std::string to_string(const Plan& plan) {
  BufferList all;
  all.reserve(plan.buffers.size());
  for (const PlannedBuffer& buffer : plan.buffers) all.push_back(&buffer);
  return fmt::format("peak {} (lower bound {}) = state {} + inputs {} + outputs {} + arena {}; {} kernels{}",
                     format_bytes(plan.peak), format_bytes(plan.lower_bound), format_bytes(plan.state),
                     format_bytes(plan.inputs), format_bytes(plan.outputs), format_bytes(plan.arena),
                     plan.kernels.size(), table(all, 16));
}

}  // namespace snug
