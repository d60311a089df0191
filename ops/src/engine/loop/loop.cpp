#include "loop/loop.h"

#include <snug/views.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace snug::loop {
namespace {

template <class Function>
void for_each_access(Loop& loop, Function function) {
  for (Access& access : loop.inputs) function(access);
  for (Access& access : loop.outputs) function(access);
}

template <class T>
int add_unique(std::vector<T>& list, T item) {
  const auto found = std::find(list.begin(), list.end(), item);
  if (found != list.end()) return static_cast<int>(found - list.begin());
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

template <class T>
std::vector<T> pick(const std::vector<T>& list, const std::vector<size_t>& positions) {
  std::vector<T> picked;
  picked.reserve(positions.size());
  for (const size_t position : positions) picked.push_back(list[position]);
  return picked;
}

}  // namespace

std::string_view reduction_name(Reduction reduction) {
  constexpr std::array names = {"Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin", "Deviance"};
  return names.at(static_cast<size_t>(reduction));
}

int Program::add(Instruction instruction) { return add_unique(code, std::move(instruction)); }

std::vector<int> Program::replay(const std::function<int(Instruction)>& add) const {
  std::vector<int> new_id;
  for (Instruction instruction : code) {
    for (int& arg : instruction.args) arg = new_id[arg];
    new_id.push_back(add(std::move(instruction)));
  }
  std::vector<int> new_results = results;
  for (int& result : new_results) result = new_id[result];
  return new_results;
}

bool Program::is_checked(const Instruction& instruction) const {
  return instruction.code == Instruction::Code::gather &&
         code[instruction.args.back()].code != Instruction::Code::index;
}

int Program::cost() const {
  int total = 0;
  for (const Instruction& instruction : code) total += instruction.op != nullptr ? instruction.op->cost : 0;
  return total;
}

std::vector<int> Program::stages() const {
  std::vector<int> stage(code.size(), 0);
  for (size_t id = 0; id < code.size(); ++id) {
    for (const int arg : code[id].args) stage[id] = std::max(stage[id], stage[arg]);
    if (code[id].code == Instruction::Code::reduce) ++stage[id];
  }
  return stage;
}

std::vector<bool> Program::needed_for(const std::vector<int>& roots, bool through_reductions) const {
  std::vector<bool> needed(code.size(), false);
  for (const int root : roots) needed[root] = true;
  for (size_t id = code.size(); id-- > 0;) {
    if (!needed[id] || (!through_reductions && code[id].code == Instruction::Code::reduce)) continue;
    for (const int arg : code[id].args) needed[arg] = true;
  }
  return needed;
}

Access Access::of(const Tensor& t) {
  Access access{t.storage(), t.dtype(), t.strides(), t.layout().offset};
  // So that equal accesses compare equal.
  for (size_t axis = 0; axis < access.strides.size(); ++axis) {
    if (t.shape()[axis] == 1) access.strides[axis] = 0;
  }
  return access;
}

Access Access::of_table(const Tensor& t, size_t rank, bool is_mapped) {
  Access access = of(t);
  if (access.strides.size() == rank) return access;
  const auto extra = [&](const Shape& all) {
    return Shape(all.begin() + static_cast<ptrdiff_t>(rank), all.end());
  };
  access.indexed = {extra(t.shape()), extra(access.strides), is_mapped};
  access.strides.resize(rank);
  return access;
}

Tensor Access::tensor(const Shape& shape) const {
  Layout layout{shape, strides, offset};
  if (indexed) {
    // The count of the loop's points times the extra axes could overflow.
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (strides[axis] == 0) layout.shape[axis] = 1;
    }
    layout.shape.insert(layout.shape.end(), indexed->sizes.begin(), indexed->sizes.end());
    layout.strides.insert(layout.strides.end(), indexed->strides.begin(), indexed->strides.end());
  }
  return {storage, dtype, std::move(layout)};
}

std::optional<size_t> Access::fastest_axis() const {
  std::optional<size_t> fastest;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0 && (!fastest || std::abs(strides[axis]) <= std::abs(strides[*fastest])))
      fastest = axis;
  }
  return fastest;
}

int64_t Access::traffic(const Shape& shape) const {
  if (!storage->is_addressed()) return 0;
  if (is_mapped()) return checked_mul(std::min(tensor(shape).size(), element_count(shape)), itemsize(dtype));
  int64_t bytes = itemsize(dtype);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0 || indexed) bytes = checked_mul(bytes, shape[axis]);
  }
  return bytes;
}

Loop Loop::assignment(const Tensor& to, const Tensor& from, bool adds) {
  using Code = Instruction::Code;
  Loop loop{.shape = to.shape(), .reduced = std::vector<bool>(to.ndim()), .outputs = {Access::of(to)}};
  Program& program = loop.program;
  const auto cast = [&](int id, DType dtype) {
    return program.code[id].dtype == dtype ? id : program.add({Code::cast, dtype, {id}});
  };
  const auto load = [&](const Tensor& t) {
    return program.add({Code::load, t.dtype(), {}, loop.add_input(Access::of(t))});
  };
  int value = load(from);
  if (adds) {
    const DType wider = promote(to.dtype(), from.dtype());
    value = program.add(
        {Code::apply, wider, {cast(value, wider), cast(load(to), wider)}, -1, &pointwise::row("add")});
  }
  program.results = {cast(value, to.dtype())};
  return loop;
}

std::string Loop::name() const {
  std::string joined;
  for (const std::string& part : names) joined += (joined.empty() ? "" : "+") + part;
  return joined;
}

bool Loop::reduces() const { return std::find(reduced.begin(), reduced.end(), true) != reduced.end(); }

bool Loop::varies_in_row(const Access& access) const {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (reduced[axis] && access.strides[axis] != 0) return true;
  }
  return false;
}

int64_t Loop::row_length() const {
  int64_t length = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) length *= reduced[axis] ? shape[axis] : 1;
  return length;
}

bool Loop::is_copy() const {
  const auto moves_data = [](const Instruction& instruction) {
    return instruction.code == Instruction::Code::load || instruction.code == Instruction::Code::cast;
  };
  return inputs.size() == 1 && outputs.size() == 1 && inputs[0].storage->is_addressed() &&
         program.code.size() <= 2 && std::all_of(program.code.begin(), program.code.end(), moves_data);
}

bool Loop::is_stencil() const {
  // A thread reduces whole windows. Long ones are worth that only if they overlap.
  constexpr int64_t longest_window = 128;
  constexpr int64_t longest_disjoint_window = 16;
  const auto has_windows = [&](const Access& input) {
    const bool is_short = row_length() <= longest_disjoint_window;
    if (input.indexed) return is_short && input.is_mapped();
    const Layout layout = detail::unbroadcast(input.tensor(shape)).layout();
    // Disjoint windows show as reduced axes that alternate with others in memory.
    std::vector<int64_t> order = layout.axes_by_stride();
    std::erase_if(order, [&](int64_t axis) { return layout.shape[axis] == 1; });
    int changes = 0;
    for (size_t i = 1; i < order.size(); ++i) changes += reduced[order[i]] != reduced[order[i - 1]] ? 1 : 0;
    return layout.overlaps_itself() || (is_short && changes >= 3);
  };
  const auto has_neighbours = [&](const Access& input) {
    const auto is_shifted = [&](const Access& other) {
      return &other != &input && other.storage == input.storage && other.strides == input.strides &&
             input.storage->is_addressed() && may_overlap(other.tensor(shape), input.tensor(shape));
    };
    return std::ranges::count_if(inputs, is_shifted) >= 2;
  };
  if (reduces()) return row_length() <= longest_window && std::ranges::any_of(inputs, has_windows);
  return std::ranges::any_of(inputs, &Access::is_mapped) || std::ranges::any_of(inputs, has_neighbours);
}

int Loop::add_input(const Access& access) { return add_unique(inputs, access); }

void Loop::prune() {
  const std::vector<bool> needed = program.needed_for(program.results);
  const Program old = std::exchange(program, {});
  const std::vector<Access> old_inputs = std::exchange(inputs, {});
  bool has_reduction = false;
  auto is_needed = needed.begin();
  program.results = old.replay([&](Instruction instruction) {
    if (!*is_needed++) return -1;
    if (instruction.input >= 0) instruction.input = add_input(old_inputs[instruction.input]);
    has_reduction |= instruction.code == Instruction::Code::reduce;
    return program.add(std::move(instruction));
  });
  if (has_reduction || !reduces()) return;

  const auto full =
      std::count_if(outputs.begin(), outputs.end(), [&](const Access& a) { return varies_in_row(a); });
  if (full == std::ssize(outputs)) {
    reduced.assign(shape.size(), false);
  } else if (full == 0) {
    std::vector<size_t> row_axes;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!reduced[axis]) row_axes.push_back(axis);
    }
    select_axes(row_axes);
  }
}

void Loop::split_axis(size_t axis, int64_t inner) {
  const auto next = static_cast<ptrdiff_t>(axis) + 1;
  shape[axis] /= inner;
  shape.insert(shape.begin() + next, inner);
  reduced.insert(reduced.begin() + next, static_cast<bool>(reduced[axis]));
  for_each_access(*this, [&](Access& access) {
    const int64_t stride = access.strides[axis];
    access.strides[axis] = shape[axis] == 1 ? 0 : stride * inner;
    access.strides.insert(access.strides.begin() + next, stride);
  });
}

void Loop::select_axes(const std::vector<size_t>& axes) {
  shape = pick(shape, axes);
  reduced = pick(reduced, axes);
  for_each_access(*this, [&](Access& access) { access.strides = pick(access.strides, axes); });
}

void Loop::coalesce(const Access& lead) {
  std::vector<size_t> order;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) order.push_back(axis);
  }
  // An axis along which `lead` stands still goes outside those along which it moves.
  const auto rank = [&](size_t axis) {
    return std::tuple(static_cast<bool>(reduced[axis]), lead.strides[axis] != 0,
                      -std::abs(lead.strides[axis]));
  };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); });

  std::vector<size_t> kept;
  for (const size_t axis : order) {
    bool joins = !kept.empty() && reduced[kept.back()] == reduced[axis];
    for_each_access(*this, [&](const Access& access) {
      joins = joins && access.strides[kept.back()] == access.strides[axis] * shape[axis];
    });
    if (joins) {
      shape[axis] *= shape[kept.back()];
      kept.pop_back();
    }
    kept.push_back(axis);
  }
  select_axes(kept);
}

const Access& Loop::busiest() const {
  const Access* best = &outputs.front();
  for (const auto* accesses : {&outputs, &inputs}) {
    for (const Access& access : *accesses) {
      if (!access.indexed && access.traffic(shape) > best->traffic(shape)) best = &access;
    }
  }
  return *best;
}

}  // namespace snug::loop
