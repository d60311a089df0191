// Which products are a Matvec, and which neighbours one takes in.

#include "gemm/matvec.h"

#include <snug/views.h>

#include <algorithm>
#include <bit>

#include "fusion/fuse.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using detail::placeholder;
using loop::Access;
using loop::Loop;
using Code = loop::Instruction::Code;

// Other kernels suit a smaller matrix, or one with a few very long rows.
constexpr int64_t shortest_side = 32;
constexpr int64_t most_terms = 1 << 17;
constexpr int64_t most_parts = 2;
constexpr int64_t most_staged_bytes = 32_KiB;

/// `to = from`, or `to += from`.
Loop assignment(const Tensor& to, const Tensor& from, bool adds) {
  Loop loop{.shape = to.shape(), .reduced = {false, false}, .outputs = {Access::of(to)}};
  const auto cast = [&](int id, DType dtype) {
    return loop.program.code[id].dtype == dtype ? id : loop.program.add({Code::cast, dtype, {id}});
  };
  const auto load = [&](const Tensor& t) {
    return loop.program.add({Code::load, t.dtype(), {}, loop.add_input(Access::of(t))});
  };
  int value = load(from);
  if (adds)
    value = loop.program.add({Code::apply, f32, {value, cast(load(to), f32)}, -1, &pointwise::row("add")});
  loop.program.results = {cast(value, to.dtype())};
  return loop;
}

bool has_vector_rows(const Tensor& t) {
  const int64_t item = itemsize(t.dtype());
  return t.strides()[1] == 1 && (t.alignment() | t.strides()[0] * item | t.shape(1) * item) % 16 == 0;
}

bool has_plain_inputs(const Loop& loop) {
  return std::ranges::none_of(loop.inputs, [](const Access& input) { return input.indexed.has_value(); });
}

/// Every block reads all the vectors, and no two write the same element.
std::optional<Matvec> if_safe(Matvec matvec) {
  const Tensor output = matvec.output();
  const auto is_overwritten = [&](const Access& input) {
    return may_overlap(input.tensor(matvec.before.shape), output);
  };
  if (may_overlap(matvec.matrix, output) || std::ranges::any_of(matvec.before.inputs, is_overwritten))
    return {};
  return matvec;
}

}  // namespace

std::optional<Matvec> Matvec::from(const Problem& problem, const Operands& operands, bool accumulates) {
  const bool is_left =
      problem.m.size >= problem.n.size ? problem[right].dtype != i8 : problem[left].dtype == i8;
  const Role of_matrix = is_left ? left : right;
  const Role of_vectors = is_left ? right : left;
  const Axis& outputs = is_left ? problem.m : problem.n;
  const Axis& count = is_left ? problem.n : problem.m;
  const DType dtype = problem[of_vectors].dtype;
  const bool is_bytes = problem[of_matrix].dtype == i8;
  // cuBLASLt is faster for more vectors, but cannot read bytes.
  const int64_t most_vectors = is_bytes && itemsize(dtype) == 2 ? INT32_MAX : largest_group;
  if (!problem.batch.empty() || !is_floating(dtype) || (!is_bytes && problem[of_matrix].dtype != dtype) ||
      accumulator_dtype(dtype, dtype, problem[result].dtype) != f32 || count.size > most_vectors ||
      std::min(outputs.size, problem.k.size) < shortest_side || outputs.size > INT32_MAX / 2 ||
      problem.k.size > most_terms) {
    return {};
  }

  const auto view = [&](Role role, const Axis& rows, const Axis& columns) {
    const Tensor& t = (role == result ? operands.outputs : operands.inputs)[problem[role].index];
    return t.with_layout({{rows.size, columns.size},
                          {rows.size > 1 ? rows.stride[role] : 0, columns.stride[role]},
                          t.layout().offset});
  };
  const Tensor matrix = view(of_matrix, outputs, problem.k);
  const Tensor x = view(of_vectors, count, problem.k);
  const Tensor out = view(result, count, outputs);
  const Tensor sums = placeholder(out.shape(), f32, out.device());
  Matvec matvec{expand_dims(matrix, 0), assignment(placeholder(x.shape(), dtype, out.device()), x, false),
                assignment(out, sums, accumulates), sums};
  if (!has_vector_rows(matrix) ||
      !((matvec.is_staged() && count.size <= largest_group) || has_vector_rows(x)))
    return {};
  return matvec;
}

std::optional<int64_t> Matvec::part_of(const Access& input) const {
  return input.storage == sums.storage() ? std::optional(input.offset / outputs()) : std::nullopt;
}

int64_t Matvec::group() const {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(count(), largest_group)));
}

bool Matvec::is_staged() const { return group() * terms() * itemsize(dtype()) <= most_staged_bytes; }

std::optional<Matvec> Matvec::with_consumer(const Loop& consumer) const {
  if (consumer.reduces() || consumer.outputs.size() != 1 || !has_plain_inputs(consumer)) return {};
  // The value in between gets a storage of its own, as the consumer may write over it.
  const std::shared_ptr<Storage>& stored = after.outputs[0].storage;
  const std::shared_ptr<Storage> between = Storage::symbolic(stored->device(), stored->bytes(), 0);
  Loop producer = after;
  producer.outputs[0].storage = between;
  std::optional<Loop> joined = consumer;
  for (Access& input : joined->inputs) {
    if (input.storage == stored) input.storage = between;
  }
  for (size_t input = 0; joined && input < joined->inputs.size(); ++input) {
    while (joined && input < joined->inputs.size() && joined->inputs[input].storage == between)
      joined = loop::inline_input(*joined, input, producer);
  }
  if (!joined) return {};

  std::vector<Access> slices = joined->inputs;
  std::erase_if(slices, [&](const Access& input) { return input.storage != sums.storage(); });
  const int64_t part_count = std::ssize(slices);
  if (part_count == 0 || part_count > most_parts || sums.shape(1) % part_count != 0) return {};
  const std::vector<Tensor> expected = chunk(sums, part_count, 1);
  joined = loop::over_axes_of(*joined, std::ranges::min(slices, {}, &Access::offset), expected[0]);
  const auto is_read = [&](const Tensor& part) {
    return std::ranges::count(joined->inputs, Access::of(part)) == 1;
  };
  if (!joined || !std::ranges::all_of(expected, is_read) || (parts() > 1 && part_count != parts())) return {};

  Matvec fused = *this;
  if (part_count != parts()) fused.matrix = unflatten(squeeze(matrix, 0), 0, {part_count, -1});
  fused.after = std::move(*joined);
  return if_safe(std::move(fused));
}

std::optional<Matvec> Matvec::with_producer(const Loop& producer) const {
  // Beyond this many instructions in a block, a launch of its own takes less time.
  constexpr int64_t most_work = 1 << 19;
  const int64_t work = std::ssize(producer.program.code) + producer.program.cost();
  if (!is_staged() || count() > largest_group || count() * terms() * work > most_work ||
      !before.names.empty() || producer.outputs.size() != 1 || !has_plain_inputs(producer)) {
    return {};
  }
  std::optional<Loop> lined_up =
      loop::over_axes_of(producer, producer.outputs[0], before.inputs[0].tensor(before.shape));
  if (!lined_up || lined_up->reduced[0] || lined_up->reduces() != producer.reduces()) return {};
  Matvec fused = *this;
  fused.before = std::move(*lined_up);
  fused.before.outputs = before.outputs;
  return if_safe(std::move(fused));
}

}  // namespace snug::gemm
