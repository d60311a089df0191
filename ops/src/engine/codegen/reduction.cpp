// The kernels for a loop that reduces. A row is read once for each stage of reductions, and once more if an
// output depends on the last of them; the schedule says where it waits in between.

#include <algorithm>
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
        out_(plane, declares_outputs) {}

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
  int thread_step() const { return schedule_.direction == Direction::rows ? schedule_.row_threads : 1; }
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
    const bool merges_by_warps = thread_step() == 1 && row_lanes().count == 1;
    const int states = merges_by_warps ? 32 : schedule_.threads() * row_lanes().count;
    for (const Instruction& instruction : code_)
      shared_bytes_ = std::max(shared_bytes_, state_bytes(instruction) * states);
    if (schedule_.direction == Direction::rows) {
      out_.line("const u32 tr = threadIdx.x % {0}, tc = threadIdx.x / {0};", schedule_.row_threads);
    } else {
      out_.line("const u32 tr = threadIdx.x / {0}, tc = threadIdx.x % {0};", schedule_.column_threads);
    }
    if (blocks_per_row > 1) {
      out_.line("const u32 row_blocks = {};", out_.slot({Slot::Kind::number, schedule_.row_blocks(plane_)}));
      const std::string last = backwards ? out_.slot({Slot::Kind::number, blocks_per_row - 1}) + " - " : "";
      out_.line("const u32 row_block = block % row_blocks, split = {}block / row_blocks;", last);
      out_.line("const Index length = {};", out_.slot({Slot::Kind::number, schedule_.split_columns}));
      out_.line("const Index begin = split * length, end = at_most(begin + length, columns);");
    } else {
      out_.line("const u32 row_block = block, split = 0;");
      // When the threads cover the row exactly, a constant end lets the compiler drop every bounds check.
      const int64_t columns = plane_.size(Direction::columns);
      const bool is_exact =
          schedule_.keep == Keep::registers && columns == schedule_.column_step() * schedule_.vectors;
      out_.line("const Index begin = 0, end = {};", is_exact ? std::to_string(columns) : "columns");
    }
    // Threads past the last row repeat it, since they must reach the barriers.
    out_.line("const Index own_row = (Index(row_block) * {} + tr) * {};", schedule_.row_threads,
              row_lanes().count);
    out_.line("const Index r = at_most(own_row, rows - {}), c = 0, base = begin + tc * {};",
              row_lanes().count, schedule_.column_lanes());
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

  void write_row_merge(int id) {
    if (row_lanes().count > 1 && schedule_.column_threads > 1)
      return out_.line("merge_rows<R{0}, {1}, {2}>(state{0});", id, schedule_.column_threads, thread_step());
    out_.line("UNROLL for (int l = 0; l < {0}; ++l) state{1}[l] = merge_row<R{1}, {2}, {3}>(state{1}[l]);",
              row_lanes().count, id, schedule_.column_threads, thread_step());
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
                out_.slot({Slot::Kind::number, schedule_.splits * schedule_.subrows}),
                schedule_.column_threads);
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
    out_.line("const Index own_column = base + k * {}, c = at_most(own_column, end - {});",
              schedule_.column_step(), schedule_.column_lanes());
    out_.line("const bool active = own_row < rows && own_column < end;");
  }

  /// Loads a thread's vectors from `base` on, of the inputs for which `is_wanted`.
  void write_loads(const std::function<bool(int)>& is_wanted) {
    std::vector<int> inputs;
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      if (!out_.is_loaded(i) || !loop_.varies_in_row(loop_.inputs[i]) || !is_wanted(i)) continue;
      inputs.push_back(i);
      out_.line("Vec<{}, {}> x{}[{}];", loop_.inputs[i].dtype, schedule_.lanes, i, schedule_.vectors);
    }
    open_vectors();
    for (const int i : inputs) {
      if (is_in_shared_memory_[i]) {
        out_.line("x{0}[k] = load<{1}>(kept{0} + c);", i, schedule_.lanes);
      } else {
        out_.load(i, fmt::format("x{}[k]", i), point_lanes());
      }
    }
    out_.close();
  }

  /// Gives a place in shared memory to each input that is to be kept there and is now read for the first
  /// time.
  std::vector<int> place_in_shared_memory(const std::vector<bool>& is_read) {
    std::vector<int> placed;
    for (int i = 0; i < std::ssize(loop_.inputs); ++i) {
      const Access& input = loop_.inputs[i];
      if (!is_read[i] || !is_kept(plane_, input) || is_in_shared_memory_[i]) continue;
      out_.line("{0}* kept{1} = dynamic_shared<{0}>({2});", input.dtype, i, shared_bytes_);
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

    if (in_registers) {
      out_.line("{{");
    } else {
      out_.line("for (Index base = begin + tc * {}; base < end; base += {}) {{", schedule_.column_lanes(),
                schedule_.column_step() * schedule_.vectors);
    }
    write_loads([&](int i) { return is_read[i] && !(in_registers && is_held(i)); });
    // Summing each batch apart keeps a long row's rounding errors small.
    for (const int id : sums)
      out_.line("auto batch{0} = splat<{1}>(R{0}::identity());", id, row_lanes().count);
    open_vectors();
    for (const int i : placed) out_.line("if (active) store(kept{0} + c, x{0}[k]);", i);
    write_points(needed, sums, outputs);
    out_.close();
    for (const int id : sums) {
      out_.line("UNROLL for (int l = 0; l < {0}; ++l) state{1}[l] = R{1}::merge(state{1}[l], batch{1}[l]);",
                row_lanes().count, id);
    }
    out_.close();
    for (const int i : placed) is_in_shared_memory_[i] = true;
  }

  /// The work on one vector.
  void write_points(const std::vector<bool>& needed, const std::vector<int>& sums,
                    const std::vector<int>& outputs) {
    for (const int i : outputs) out_.line("Vec<{}, {}> y{};", loop_.outputs[i].dtype, schedule_.lanes, i);
    // Updates of many instructions need a branch, and the lanes can share it.
    const bool are_many = sums.size() > 1 && schedule_.direction == Direction::rows;
    if (are_many || std::ranges::any_of(sums, [&](int id) { return is_deviance(id); }))
      out_.line("if (own_column < end)");
    out_.unroll("l", schedule_.lanes);
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (!needed[id] || !varies_[id]) continue;
      out_.line("const {} v{} = {};", code_[id].dtype, id,
                out_.value(
                    id, point_lanes(), [](int input) { return fmt::format("x{}[k][l]", input); },
                    [&](int arg) { return name(arg); }));
    }
    for (const int id : sums) {
      if (const std::vector<int> factors = factors_of_term(id); !factors.empty()) {
        out_.line("if (own_column < end) batch{0}[{1}] = fma({2}, {3}, batch{0}[{1}]);", id, row_lane(),
                  name(factors.front()), name(factors.back()));
        continue;
      }
      const std::vector<int>& args = code_[id].args;
      const std::string item = args.size() > 1
                                   ? fmt::format("{{widen({}), {}}}", name(args[0]), name(args[1]))
                                   : fmt::format("widen({})", name(args[0]));
      if (is_deviance(id)) {
        out_.line("batch{0}[{1}] = R{0}::add(batch{0}[{1}], {2}, k * {3} + l % {3});", id, row_lane(), item,
                  schedule_.column_lanes());
      } else {
        out_.line("if (own_column < end) batch{0}[{1}] = R{0}::merge(batch{0}[{1}], {2});", id, row_lane(),
                  item);
      }
    }
    for (const int i : outputs) out_.line("y{}[l] = {};", i, name(loop_.program.results[i]));
    out_.close();
    out_.line("if (active) {{");
    for (const int i : outputs) out_.store(i, point_lanes());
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
};

}  // namespace

int64_t reduction_workspace(Loop loop) { return Workspace(ScheduledReduction(std::move(loop), {})).bytes; }

std::vector<Subkernel> reduction_subkernels(Loop loop, const GpuInfo& gpu) {
  const Passes passes(loop);
  const ScheduledReduction scheduled(std::move(loop), gpu);
  const ReductionSchedule& schedule = scheduled.schedule();
  if (!schedule.is_split()) return {ReductionWriter(scheduled.plane(), schedule).all_passes()};

  const Workspace workspace(scheduled);
  const ReductionSchedule merging = schedule_merge(scheduled.whole(), schedule);
  std::vector<Subkernel> subkernels;
  for (int pass = 1; pass <= passes.count(); ++pass) {
    subkernels.push_back(ReductionWriter(scheduled.plane(), schedule, &workspace).one_pass(pass));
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
