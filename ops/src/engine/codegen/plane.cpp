#include "codegen/plane.h"

#include <algorithm>

namespace snug::codegen {

using loop::Access;

namespace {

constexpr int64_t widest_access = 16;
constexpr int64_t narrow_limit = int64_t{1} << 31;

Direction other(Direction direction) {
  return direction == Direction::rows ? Direction::columns : Direction::rows;
}

}  // namespace

bool is_brief(const loop::Loop& loop) { return element_count(loop.shape) <= int64_t{1} << 22; }

Plane::Plane(const loop::Loop& loop, const std::vector<bool>& is_row, Sizes sizes)
    : loop_(&loop), is_row_(is_row), sizes_(sizes) {}

std::vector<int64_t> Plane::select(const std::vector<int64_t>& by_axis, Direction direction) const {
  std::vector<int64_t> selected;
  for (size_t axis = 0; axis < by_axis.size(); ++axis) {
    if (is_row_[axis] == (direction == Direction::rows)) selected.push_back(by_axis[axis]);
  }
  return selected;
}

Plane::Run Plane::innermost_run(const Access& access, Direction direction) const {
  const Shape sizes = shape(direction);
  Strides strides = select(access.strides, direction);
  Run run{.stride = strides.empty() ? 0 : strides.back()};
  for (; !strides.empty() && strides.back() == run.stride * run.size; strides.pop_back())
    run.size *= sizes[strides.size() - 1];
  for (const int64_t stride : strides) run.others |= stride;
  for (const int64_t stride : select(access.strides, other(direction))) run.others |= stride;
  run.others &= -run.others;
  return run;
}

Plane Plane::aligned_to(const Access& lead) const {
  Plane plane = *this;
  plane.lead_ = &lead;
  return plane;
}

int64_t Plane::run_length(const Access& access, Direction direction) const {
  const Run run = innermost_run(access, direction);
  return std::abs(run.stride) == 1 ? run.size : 1;
}

LaneAccess Plane::lane_access(const Access& access, Direction direction, int lanes) const {
  Run run = innermost_run(access, direction);
  if (lead_ != nullptr && direction == Direction::columns) {
    run.others = 0;
    for (size_t axis = 0; axis < is_row_.size(); ++axis)
      run.others |= is_row_[axis] ? access.strides[axis] - lead_->strides[axis] : 0;
    if (run.stride != 0 && run.others % lanes != 0) return LaneAccess::scattered;
  }
  // A run that is the whole direction may end in a partial vector, which the caller leaves to other threads.
  if (run.size % lanes != 0 && run.size != size(direction)) return LaneAccess::scattered;
  if (run.stride == 0 || lanes == 1) return LaneAccess::broadcast;
  const int64_t item = itemsize(access.dtype);
  const int64_t address_bits = access.storage->alignment() | access.offset * item | run.others * item;
  const int64_t unit = access.storage->is_addressed() ? std::min(widest_access, lanes * item) : lanes * item;
  const bool is_aligned = address_bits % unit == 0;
  return run.stride == 1 && is_aligned ? LaneAccess::vector : LaneAccess::scattered;
}

int Plane::best_lanes(const std::vector<const Access*>& operands, Direction direction, bool any_size) const {
  if (serves_all() && !any_size) return 1;
  int64_t total = 0;
  for (const Access* access : operands) total += access->traffic(loop_->shape);
  const auto is_output = [&](const Access* access) {
    return std::ranges::any_of(loop_->outputs, [&](const Access& output) { return &output == access; });
  };
  int64_t narrowest = widest_access;
  int64_t widest = 1;
  for (const Access* access : operands) {
    if (access->traffic(loop_->shape) <= total / 32) continue;
    narrowest = std::min(narrowest, itemsize(access->dtype));
    widest = std::max(widest, itemsize(access->dtype) * (is_output(access) ? 2 : 1));
  }
  // A thread that moved more than 32 bytes of an operand would leave gaps in the sectors of each access.
  // For stores, more than 16 do.
  for (auto lanes = static_cast<int>(std::min(widest_access / narrowest, 2 * widest_access / widest));
       lanes > 1; lanes /= 2) {
    int64_t scattered = 0;
    for (const Access* access : operands) {
      // L1 gathers the parts of a sector for loads. Each store takes its part to L2 alone.
      const int weight = is_output(access) ? 4 : 1;
      if (lane_access(*access, direction, lanes) == LaneAccess::scattered)
        scattered += weight * access->traffic(loop_->shape);
    }
    if ((any_size || size(direction) % lanes == 0) && scattered <= total / 2) return lanes;
    if (is_generic()) break;
  }
  return 1;
}

std::string_view Plane::index_type() const {
  return std::max(size(Direction::rows), size(Direction::columns)) < narrow_limit ? "u32" : "u64";
}

bool Plane::has_wide_offsets(const Access& access) const {
  return Layout{loop_->shape, access.strides}.span() > narrow_limit;
}

std::vector<const Access*> operands_of(const loop::Loop& loop) {
  std::vector<const Access*> all;
  all.reserve(loop.inputs.size() + loop.outputs.size());
  for (const Access& access : loop.inputs) all.push_back(&access);
  for (const Access& access : loop.outputs) all.push_back(&access);
  return all;
}

}  // namespace snug::codegen
