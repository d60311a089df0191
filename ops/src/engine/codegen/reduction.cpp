// The kernels for a loop that reduces. A row is read once for each stage of reductions, and once more if an
// output depends on the last of them; the schedule says where it waits in between.

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "codegen/reduction_schedule.h"
#include "codegen/writer.h"

namespace snug::codegen {
namespace {

using loop::Access;
using loop::Instruction;
using loop::Loop;
using Code = Instruction::Code;
using Keep = ReductionSchedule::Keep;

/// For each instruction, whether its value differs along a row.
std::vector<bool> varying_values(const Loop& loop) {
  std::vector<bool> varying;
  for (const Instruction& instruction : loop.program.code) {
    bool varies = instruction.input >= 0 && loop.varies_in_row(loop.inputs[instruction.input]);
    for (const int arg : instruction.args) varies |= varying[arg];
    varying.push_back(varies && instruction.code != Code::reduce);
  }
  return varying;
}

/// Where the launches of a split schedule leave results for each other.
struct Workspace {
  explicit Workspace(const ScheduledReduction& scheduled) {
    const Loop& loop = scheduled.whole().loop();
    const std::vector<Instruction>& code = loop.program.code;
    const ReductionSchedule& schedule = scheduled.schedule();
    if (!schedule.is_split()) return;
    const std::vector<int> stages = loop.program.stages();
    varies = varying_values(loop);
    std::vector<bool> is_used_at_points(code.size(), false);
    for (size_t id = 0; id < code.size(); ++id) {
      if (!varies[id] && code[id].code != Code::reduce) continue;
      for (const int arg : code[id].args) is_used_at_points[arg] = true;
    }
    for (size_t i = 0; i < loop.outputs.size(); ++i) {
      if (loop.varies_in_row(loop.outputs[i])) is_used_at_points[loop.program.results[i]] = true;
    }
    const auto reserve = [&](bool is_needed, int64_t size) {
      return is_needed ? std::exchange(bytes, bytes + round_up(size, 256)) : -1;
    };
    for (size_t id = 0; id < code.size(); ++id) {
      const int64_t states = schedule.splits * schedule.subrows * loop.row_count();
      partials.push_back(reserve(code[id].code == Code::reduce, states * state_bytes(code[id])));
      values.push_back(
          reserve(schedule.merges_apart() && is_used_at_points[id] && !varies[id] && stages[id] > 0,
                  loop.row_count() * itemsize(code[id].dtype)));
    }
  }

  /// For each instruction, where its partial results start, and its finished value for each row; or -1.
  std::vector<int64_t> partials, values;
  /// For each instruction, whether it differs along a whole row.
  std::vector<bool> varies;
  int64_t bytes = 0;
};

/// Writes one launch. A value that is the same along a row is an array over the thread's rows, computed once.
class ReductionWriter {
 public:
  ReductionWriter(const Plane& plane, const ReductionSchedule& schedule, const Workspace* workspace = nullptr,
                  bool declares_outputs = true)
      : plane_(plane),
        loop_(plane.loop()),
        code_(loop_.program.code),
        schedule_(schedule),
        workspace_(workspace),
        passes_(loop_),
        stage_(loop_.program.stages()),
        varies_(varying_values(loop_)),
        is_in_shared_memory_(loop_.inputs.size(), false),
        out_(plane, declares_outputs),
        row_threads_(threads(schedule.row_threads, "row threads")),
        column_threads_(threads(schedule.column_threads, "column threads")),
        column_step_(fmt::format("{} * {}", column_threads_, schedule.column_lanes())) {}

  /// For an unsplit schedule.
  Subkernel all_passes() {
    write_start(1);
    if (schedule_.keep == Keep::registers) write_loads([&](int input) { return is_held(input); });
    for (int pass = 1; pass <= passes_.count(); ++pass) {
      write_pass(pass);
      write_row_values(pass);
    }
    write_row_stores();
    return finish(1);
  }

  /// For a split one: the launch that merges the partial results of `stage`, and stores the rows' values.
  Subkernel merge(int stage) {
    write_start(1);
    write_merges(stage);
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (stage_[id] == stage && workspace_->values[id] >= 0)
        out_.line("if (owns_row) {}[r] = v{}[0];", finished_values(id), id);
    }
    if (stage == passes_.reducing) write_row_stores();
    return finish(1);
  }

  /// And the launch for one pass over the rows.
  Subkernel one_pass(int pass) {
    // Each pass starts where the one before it, or the input's producer, ended: that part is still in L2.
    write_start(schedule_.splits, /*backwards=*/schedule_.merges_apart() && pass % 2 == 1);
    if (schedule_.merges_apart()) {
      for (int stage = 1; stage < pass; ++stage) write_row_values(stage, /*are_merged=*/true);
      if (pass > passes_.reducing) shared_bytes_ = 0;
    } else {
      write_merges(pass - 1);
    }
    write_pass(pass);
    if (pass > passes_.reducing && !schedule_.merges_apart()) write_row_stores();
    for (const int id : reductions(pass)) {
      write_row_merge(id);
      out_.line(
          "if (owns_row) UNROLL for (int l = 0; l < {0}; ++l) partial{1}[split * rows + r + l] = "
          "state{1}[l];",
          row_lanes().count, id);
    }
    return finish(schedule_.splits);
  }

 private:
  Lanes point_lanes() const { return {schedule_.direction, schedule_.lanes}; }
  Lanes row_lanes() const { return {Direction::rows, schedule_.row_lanes()}; }
  std::string_view row_lane() const { return schedule_.row_lanes() > 1 ? "l" : "0"; }
  std::string thread_step() const { return schedule_.direction == Direction::rows ? row_threads_ : "1"; }
  /// Whether the threads' arrangement is a parameter too. Their counts are then powers of two.
  bool is_generic() const { return plane_.is_generic() && !schedule_.has_short_rows; }
  std::string threads(int count, const std::string& name) {
    if (!is_generic()) return std::to_string(count);
    return fmt::format("(1u << {})", out_.number(std::countr_zero<unsigned>(count), "u32", name));
  }
  /// How many columns of the operand a warp exchanges at a time, or 0 if its threads access it directly.
  int64_t exchanged_run(const Access& access) const {
    return schedule_.has_short_rows ? dense_run(plane_, access) : 0;
  }
  bool is_exchanged(const Access& access) const { return exchanged_run(access) > 0; }
  bool has_constant_end() const { return schedule_.keep == Keep::registers && !is_generic(); }
  /// Whether a thread past the end skips its accesses, instead of repeating the last. Their addresses then
  /// differ by constants, which matters when each is of one element.
  bool skips_past_end() const { return schedule_.lanes == 1 && !has_constant_end(); }
  std::string name(int id) const {
    return varies_[id] ? fmt::format("v{}", id) : fmt::format("v{}[{}]", id, row_lane());
  }

  bool is_deviance(int id) const { return code_[id].reduction == loop::Reduction::deviance; }

  /// Whether the input is loaded once, when the row is kept in registers.
  bool is_held(int input) const { return schedule_.holds_all || is_kept(plane_, loop_.inputs[input]); }

  std::vector<int> reductions(int stage) const {
    std::vector<int> ids;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].code == Code::reduce && stage_[id] == stage) ids.push_back(id);
    }
    return ids;
  }

  std::string finished_values(int id) {
    return fmt::format("global_pointer<{}>({})", code_[id].dtype,
                       out_.slot({Slot::Kind::workspace, 0, workspace_->values[id]}));
  }

  void write_start(int64_t blocks_per_row, bool backwards = false) {
    const bool merges_by_warps = thread_step() == "1" && row_lanes().count == 1;
    const int states = merges_by_warps ? 32 : schedule_.threads() * row_lanes().count;
    if (schedule_.has_short_rows) {
      write_exchange_start();
    } else {
      for (const Instruction& instruction : code_)
        shared_bytes_ = std::max(shared_bytes_, state_bytes(instruction) * states);
    }
    if (schedule_.direction == Direction::rows) {
      out_.line("const u32 tr = threadIdx.x % {0}, tc = threadIdx.x / {0};", row_threads_);
    } else {
      out_.line("const u32 tr = threadIdx.x / {0}, tc = threadIdx.x % {0};", column_threads_);
    }
    if (blocks_per_row > 1) {
      out_.line("const u32 row_blocks = {};", out_.slot({Slot::Kind::number, schedule_.row_blocks(plane_)}));
      const std::string last = backwards ? out_.slot({Slot::Kind::number, blocks_per_row - 1}) + " - " : "";
      out_.line("const u32 row_block = block % row_blocks, split = {}block / row_blocks;", last);
    } else {
      out_.line("const u32 row_block = block, split = 0;");
    }
    // Threads past the last row repeat it, since they must reach the barriers.
    out_.line("const Index own_row = (Index(row_block) * {} + tr) * {};", row_threads_, row_lanes().count);
    out_.line("const Index r = at_most(own_row, rows - {}), c = 0;", row_lanes().count);
    write_range(blocks_per_row > 1);
    out_.line("const bool active = own_row < rows, owns_row = active && tc == 0;");

    for (int id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].code != Code::reduce) continue;
      out_.line("using R{} = {}<Wide<{}>>;", id, reduction_name(code_[id].reduction),
                code_[code_[id].args[0]].dtype);
      out_.line("auto state{0} = splat<{1}>(R{0}::identity());", id, row_lanes().count);
      if (workspace_ == nullptr) continue;
      out_.line("auto* partial{0} = global_pointer<R{0}::State>({1});", id,
                out_.slot({Slot::Kind::workspace, 0, workspace_->partials[id]}));
    }
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      if (!out_.is_loaded(i) || loop_.varies_in_row(loop_.inputs[i])) continue;
      out_.line("Vec<{}, {}> x{};", loop_.inputs[i].dtype, row_lanes().count, i);
      out_.load(i, fmt::format("x{}", i), row_lanes());
    }
    write_row_values(0);
  }

  /// The row's vectors go from column `head` to `tail`, and the block's from `begin` to `end`.
  void write_range(bool is_split) {
    if (plane_.lead() != nullptr) {
      out_.line("const Index head = -Index({0}) % {1}, tail = columns - (columns - head) % {1};",
                out_.offset(*plane_.lead(), "r", "c"), schedule_.lanes);
    } else {
      // A constant end lets the compiler drop the bounds checks of all but a thread's last vector.
      out_.line("const Index head = 0, tail = {};",
                has_constant_end() ? std::to_string(plane_.size(Direction::columns)) : "columns");
    }
    if (is_split) {
      out_.line("const Index length = {};", out_.slot({Slot::Kind::number, schedule_.split_columns}));
      out_.line("const Index begin = head + split * length, end = at_most(begin + length, tail);");
    } else {
      out_.line("const Index begin = head, end = tail;");
    }
    out_.line("const Index base = begin + tc * {};", schedule_.column_lanes());
  }

  void write_exchange_start() {
    std::set<int64_t> runs;
    int64_t pitch = 0;
    for (const Access* access : operands_of(loop_)) {
      if (!is_exchanged(*access)) continue;
      const int64_t run = *runs.insert(exchanged_run(*access)).first;
      pitch = std::max(pitch, round_up(schedule_.lanes * run * itemsize(access->dtype), 16) + 16);
    }
    shared_bytes_ = pitch * schedule_.threads();
    for (const int64_t run : runs) {
      out_.line("const WarpRows<{0}, {1}> warp_rows{1}(Index(block) * {2} + threadIdx.x, rows, {3});",
                schedule_.lanes, run, schedule_.threads(), pitch);
    }
  }

  /// Writes `format` for each piece of an operand's rows, with the run, the operand's number, the piece's
  /// offset and its first column.
  void write_exchanges(fmt::format_string<int64_t, int, std::string, int64_t> format,
                       const std::vector<Access>& operands, const std::vector<int>& numbers) {
    for (const int i : numbers) {
      const int64_t run = exchanged_run(operands[i]);
      for (int64_t column = 0; column < schedule_.vectors; column += run)
        out_.line(format, int64_t{run}, int{i}, out_.offset(operands[i], "0", std::to_string(column)),
                  int64_t{column});
    }
  }

  void write_row_merge(int id) {
    if (column_threads_ == "1") return;
    if (row_lanes().count > 1)
      return out_.line("merge_rows<R{0}>(state{0}, {1}, {2});", id, column_threads_, thread_step());
    if (is_deviance(id) && !is_generic() && thread_step() == "1" && schedule_.column_threads >= 128)
      return out_.line("state{0}[0] = merge_row_in_tree<R{0}, {1}>(state{0}[0]);", id, column_threads_);
    out_.line("state{0}[0] = merge_row<R{0}>(state{0}[0], {1}, {2});", id, column_threads_, thread_step());
  }

  /// Finishes the reductions of a stage, and computes the rows' values that follow from them. If they
  /// `are_merged`, another launch has done that.
  void write_row_values(int stage, bool are_merged = false) {
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (varies_[id] || stage_[id] != stage) continue;
      std::string value;
      if (are_merged && !workspace_->varies[id]) {
        if (workspace_->values[id] < 0) continue;
        value = schedule_.subrows > 1
                    ? fmt::format("{}[(r + l) / {}]", finished_values(id), schedule_.subrows)
                    : fmt::format("load<{}>({} + r)[l]", row_lanes().count, finished_values(id));
      } else if (code_[id].code == Code::reduce) {
        write_row_merge(id);
        value = is_deviance(id) ? fmt::format("R{0}::result(state{0}[l])", id)
                                : fmt::format("cast<{}>(state{}[l]{})", code_[id].dtype, id,
                                              code_[id].args.size() > 1 ? ".position" : "");
      } else {
        value = out_.value(
            id, row_lanes(), [](int input) { return fmt::format("x{}[l]", input); },
            [&](int arg) { return name(arg); });
      }
      out_.line("Vec<{}, {}> v{};", code_[id].dtype, row_lanes().count, id);
      out_.line("UNROLL for (int l = 0; l < {}; ++l) v{}[l] = {};", row_lanes().count, id, value);
    }
  }

  /// Computes the rows' values from the partial results, up to the `last` stage. A thread has one row here.
  void write_merges(int last) {
    for (int stage = 1; stage <= last; ++stage) {
      out_.line("_Pragma(\"unroll 4\") for (u32 s = tc; s < u32({}); s += {}) {{",
                out_.slot({Slot::Kind::number, schedule_.splits * schedule_.subrows}), column_threads_);
      for (const int id : reductions(stage)) {
        out_.line("state{0}[0] = R{0}::merge(state{0}[0], partial{0}[(s / {1} * rows + r) * {1} + s % {1}]);",
                  id, schedule_.subrows);
      }
      out_.close();
      write_row_values(stage);
    }
  }

  void open_vectors() {
    out_.unroll("k", schedule_.vectors);
    out_.line("const Index own_column = base + k * {};", column_step_);
    out_.line("const bool is_sure = k < {}, in_row = is_sure || own_column < end;", schedule_.sure_vectors);
    out_.line("const Index c = is_sure ? own_column : at_most(own_column, end - {});",
              schedule_.column_lanes());
    out_.line("const bool active = own_row < rows && in_row;");
  }

  /// For a condition under which the vector is in the row.
  void open_if(std::string_view condition) {
    out_.line("if ({}) {{", condition);
    // Signed, so that the compiler may take the constant out of the address.
    if (skips_past_end())
      out_.line("const auto c = {0}(base) + {0}(k * {1});", plane_.index_type() == "u32" ? "i32" : "i64",
                column_step_);
  }

  /// Loads a thread's vectors from `base` on, of the inputs for which `is_wanted`.
  void write_loads(const std::function<bool(int)>& is_wanted) {
    std::vector<int> inputs, exchanged;
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      if (!out_.is_loaded(i) || !loop_.varies_in_row(loop_.inputs[i]) || !is_wanted(i)) continue;
      (is_exchanged(loop_.inputs[i]) ? exchanged : inputs).push_back(i);
      out_.line("Vec<{}, {}> x{}[{}]{};", loop_.inputs[i].dtype, schedule_.lanes, i, schedule_.vectors,
                skips_past_end() ? " = {}" : "");
    }
    write_exchanges("const auto words{1}_{3} = warp_rows{0}.fetch(in{1} + ({2}));", loop_.inputs, exchanged);
    write_exchanges("warp_rows{0}.deal(in{1} + ({2}), words{1}_{3}, x{1} + {3});", loop_.inputs, exchanged);
    open_vectors();
    if (skips_past_end()) open_if("in_row");
    for (const int i : inputs) {
      if (is_in_shared_memory_[i]) {
        out_.line("x{0}[k] = load<{1}>(kept{0} + (c - head));", i, schedule_.lanes);
      } else {
        out_.load(i, fmt::format("x{}[k]", i), point_lanes());
      }
    }
    if (skips_past_end()) out_.close();
    out_.close();
  }

  /// Gives a place in shared memory to each input that is to be kept there and is now read for the first
  /// time.
  std::vector<int> place_in_shared_memory(const std::vector<bool>& is_read) {
    std::vector<int> placed;
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      const Access& input = loop_.inputs[i];
      if (!is_read[i] || !is_kept(plane_, input) || is_in_shared_memory_[i]) continue;
      out_.line("{0}* kept{1} = dynamic_shared<{0}>({2});", input.dtype, i,
                out_.number(shared_bytes_, "u32", fmt::format("kept {}", i)));
      shared_bytes_ += round_up(plane_.size(Direction::columns) * itemsize(input.dtype), 16);
      placed.push_back(i);
    }
    return placed;
  }

  void write_pass(int pass) {
    const std::vector<int> sums = reductions(pass);
    std::vector<int> outputs;
    for (int i = 0; pass == passes_.storing && i < std::ssize(loop_.outputs); ++i) {
      if (loop_.varies_in_row(loop_.outputs[i])) outputs.push_back(i);
    }
    const std::vector<bool> needed = passes_.needed_in(pass, loop_);
    std::vector<bool> is_read(loop_.inputs.size(), false);
    for (size_t id = 0; id < code_.size(); ++id) {
      if (needed[id] && code_[id].input >= 0) is_read[code_[id].input] = true;
    }
    const bool in_registers = schedule_.keep == Keep::registers;
    const bool keeps = schedule_.keep == Keep::shared_memory && pass < passes_.count();
    const std::vector<int> placed = keeps ? place_in_shared_memory(is_read) : std::vector<int>{};

    if (plane_.lead() != nullptr) write_edges(needed, is_read, sums, outputs);
    if (in_registers) {
      out_.line("{{");
    } else {
      out_.line("for (Index base = begin + tc * {}; base < end; base += {} * {}) {{",
                schedule_.column_lanes(), column_step_, schedule_.vectors);
    }
    write_loads([&](int i) { return is_read[i] && !(in_registers && is_held(i)); });
    write_batch(needed, sums, outputs, placed);
    out_.close();
    for (const int i : placed) is_in_shared_memory_[i] = true;
  }

  /// The pass's work on the elements before and after the vectors, with a thread for each.
  void write_edges(const std::vector<bool>& needed, const std::vector<bool>& is_read,
                   const std::vector<int>& sums, const std::vector<int>& outputs) {
    const ReductionSchedule of_vectors = schedule_;
    const std::vector<bool> placed = std::exchange(is_in_shared_memory_, std::vector(is_read.size(), false));
    schedule_.lanes = 1;
    schedule_.vectors = schedule_.sure_vectors = 1;
    out_.line("if (split == 0 && tc < head + (columns - tail)) {{");
    out_.line("const Index base = tc < head ? tc : tail + (tc - head), end = columns;");
    write_loads([&](int i) { return is_read[i]; });
    write_batch(needed, sums, outputs, {});
    out_.close();
    schedule_ = of_vectors;
    is_in_shared_memory_ = placed;
  }

  /// The work on the vectors that a thread has loaded. It keeps those of the `placed` inputs in shared
  /// memory.
  void write_batch(const std::vector<bool>& needed, const std::vector<int>& sums,
                   const std::vector<int>& outputs, const std::vector<int>& placed) {
    // Summing each batch apart keeps a long row's rounding errors small.
    for (const int id : sums) {
      if (counts_in_order(id)) {
        out_.line("auto best{0} = splat<{1}>(R{0}::identity().value);", id, row_lanes().count);
        out_.line("auto place{} = splat<{}>(0u);", id, row_lanes().count);
      } else {
        out_.line("auto batch{0} = splat<{1}>(R{0}::identity());", id, row_lanes().count);
      }
    }
    std::vector<int> exchanged = outputs;
    std::erase_if(exchanged, [&](int i) { return !is_exchanged(loop_.outputs[i]); });
    for (const int i : exchanged)
      out_.line("Vec<{}, {}> z{}[{}];", loop_.outputs[i].dtype, schedule_.lanes, i, schedule_.vectors);
    open_vectors();
    for (const int i : placed) out_.line("if (active) store(kept{0} + (c - head), x{0}[k]);", i);
    write_points(needed, sums, outputs);
    out_.close();
    write_exchanges("warp_rows{0}.store(out{1} + ({2}), z{1} + {3});", loop_.outputs, exchanged);
    for (const int id : sums) write_batch_merge(id);
  }

  /// Whether the reduction is of positions that rise along a row, so that a thread meets them in order.
  bool counts_in_order(int id) const {
    if (code_[id].args.size() < 2 || code_[code_[id].args[1]].code != Code::load) return false;
    const Access& position = loop_.inputs[code_[code_[id].args[1]].input];
    const Shape shape = plane_.shape(Direction::columns);
    const Strides strides = plane_.select(position.strides, Direction::columns);
    int64_t reach = 0;
    for (size_t axis = shape.size(); axis-- > 0; reach += strides[axis] * (shape[axis] - 1)) {
      if (strides[axis] <= reach) return false;
    }
    return position.storage->kind() == Storage::Kind::iota;
  }

  void write_batch_merge(int id) {
    out_.unroll("l", row_lanes().count);
    std::string batch = fmt::format("batch{}[l]", id);
    if (counts_in_order(id)) {
      out_.line("const Index c = base + place{}[l];", id);
      batch = fmt::format("R{0}::State{{best{0}[l], base < end ? {1} : highest<i64>()}}", id,
                          out_.value(code_[id].args[1], row_lanes(), {}, {}));
    }
    if (schedule_.keep != Keep::registers) batch = fmt::format("R{0}::merge(state{0}[l], {1})", id, batch);
    out_.line("state{}[l] = {};", id, batch);
    out_.close();
  }

  /// The work on one vector.
  void write_points(const std::vector<bool>& needed, const std::vector<int>& sums,
                    const std::vector<int>& outputs) {
    for (const int i : outputs) out_.line("Vec<{}, {}> y{};", loop_.outputs[i].dtype, schedule_.lanes, i);
    const auto loaded = [](int input) { return fmt::format("x{}[k][l]", input); };
    const auto named = [&](int id) { return name(id); };
    out_.share_gathers(needed, point_lanes(), loaded, named, [&](int id) { return !varies_[id]; });
    // Updates of many instructions need a branch, and the lanes can share it.
    const bool are_many = sums.size() > 1 && schedule_.direction == Direction::rows;
    if (are_many || std::ranges::any_of(sums, [&](int id) { return is_deviance(id); }))
      out_.line("if (in_row)");
    out_.unroll("l", schedule_.lanes);
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (!needed[id] || !varies_[id]) continue;
      out_.line("const {} v{} = {};", code_[id].dtype, id, out_.value(id, point_lanes(), loaded, named));
    }
    for (const int id : sums) {
      if (const std::vector<int> factors = factors_of_term(id); !factors.empty()) {
        out_.line("if (in_row) batch{0}[{1}] = fma({2}, {3}, batch{0}[{1}]);", id, row_lane(),
                  name(factors.front()), name(factors.back()));
        continue;
      }
      const std::vector<int>& args = code_[id].args;
      const std::string item = args.size() > 1
                                   ? fmt::format("{{widen({}), {}}}", name(args[0]), name(args[1]))
                                   : fmt::format("widen({})", name(args[0]));
      if (counts_in_order(id)) {
        out_.line("if (in_row) R{0}::add(best{0}[{1}], place{0}[{1}], widen({2}), k * {3} + l % {4});", id,
                  row_lane(), name(args[0]), column_step_, schedule_.column_lanes());
      } else if (is_deviance(id)) {
        out_.line("batch{0}[{1}] = R{0}::add(batch{0}[{1}], {2}, k * {3} + l % {3});", id, row_lane(), item,
                  schedule_.column_lanes());
      } else {
        out_.line("if (in_row) batch{0}[{1}] = R{0}::merge(batch{0}[{1}], {2});", id, row_lane(), item);
      }
    }
    for (const int i : outputs) out_.line("y{}[l] = {};", i, name(loop_.program.results[i]));
    out_.close();
    for (const int i : outputs) {
      if (is_exchanged(loop_.outputs[i])) out_.line("z{0}[k] = y{0};", i);
    }
    open_if("active");
    for (const int i : outputs) {
      if (!is_exchanged(loop_.outputs[i])) out_.store(i, point_lanes());
    }
    out_.close();
  }

  /// The operands of the product that a sum adds up, if it does. Sums agree only within rounding anyway, so
  /// this is the one place where a multiply-add is contracted.
  std::vector<int> factors_of_term(int id) const {
    const int term = code_[id].args[0];
    const std::string_view op = code_[term].op != nullptr ? code_[term].op->name : "";
    const bool fuses = code_[id].reduction == loop::Reduction::sum && varies_[term] &&
                       (op == "multiply" || op == "square") &&
                       (code_[term].dtype == f32 || code_[term].dtype == f64);
    return fuses ? code_[term].args : std::vector<int>();
  }

  void write_row_stores() {
    out_.line("if (owns_row && split == 0) {{");
    for (int i = 0; i < std::ssize(loop_.outputs); ++i) {
      if (loop_.varies_in_row(loop_.outputs[i])) continue;
      out_.line("const auto y{} = v{};", i, loop_.program.results[i]);
      out_.store(i, row_lanes());
    }
    out_.close();
  }

  Subkernel finish(int64_t blocks_per_row) {
    return out_.finish(
        {checked_mul(schedule_.row_blocks(plane_), blocks_per_row), schedule_.threads(), shared_bytes_});
  }

  const Plane& plane_;
  const Loop& loop_;
  const std::vector<Instruction>& code_;
  ReductionSchedule schedule_;
  /// Null unless the schedule is split.
  const Workspace* workspace_;
  Passes passes_;
  std::vector<int> stage_;
  std::vector<bool> varies_;
  std::vector<bool> is_in_shared_memory_;
  /// At least a value and its position for each warp.
  int64_t shared_bytes_ = 512;
  Writer out_;
  /// Expressions for those of the schedule.
  std::string row_threads_, column_threads_, column_step_;
};

}  // namespace

int64_t reduction_workspace(Loop loop, Sizes sizes) {
  return Workspace(ScheduledReduction(std::move(loop), {}, sizes)).bytes;
}

std::vector<Subkernel> reduction_subkernels(Loop loop, const GpuInfo& gpu, Sizes sizes) {
  loop = coalesced(std::move(loop));
  if (const int64_t rest = rows_left_over(loop, sizes); rest > 0) {
    // Neither part is split, as the rows are short.
    const auto write = [&](const Loop& part) { return reduction_subkernels(part, gpu, sizes).at(0); };
    const int64_t most = loop.shape[0] - rest;
    return {write_slice(loop, 0, most, write), write_slice(loop, most, rest, write)};
  }
  const Passes passes(loop);
  const ScheduledReduction scheduled(std::move(loop), gpu, sizes);
  const ReductionSchedule& schedule = scheduled.schedule();
  if (!schedule.is_split()) return {ReductionWriter(scheduled.plane(), schedule).all_passes()};

  const Workspace workspace(scheduled);
  const ReductionSchedule merging = schedule_merge(scheduled.whole(), schedule);
  std::vector<Subkernel> subkernels;
  for (int pass = 1; pass <= passes.count(); ++pass) {
    const ReductionSchedule own =
        pass > passes.reducing ? schedule_stores(scheduled.plane(), schedule) : schedule;
    subkernels.push_back(ReductionWriter(scheduled.plane(), own, &workspace).one_pass(pass));
    if (schedule.merges_after(pass, passes))
      subkernels.push_back(ReductionWriter(scheduled.whole(), merging, &workspace).merge(pass));
  }
  return subkernels;
}

Subkernel shared_rows_subkernel(Loop loop, int threads, int rows) {
  loop.reduced = {false, true};
  const Plane plane(loop, {true, false});
  return ReductionWriter(plane, schedule_in_block(plane, threads, rows), nullptr, false).all_passes();
}

}  // namespace snug::codegen
