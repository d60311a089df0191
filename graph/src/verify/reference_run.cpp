#include "verify/reference_run.h"

#include <snug/create.h>
#include <snug/views.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/dtype_kinds.h"
#include "core/transfer.h"
#include "ir/instructions.h"
#include "verify/values.h"

namespace snug::detail {
namespace {

using loop::Loop;
using Code = loop::Instruction::Code;

/// The floats of a tensor on the CPU, after `move` has changed each in place.
template <class Move>
Tensor moved(const Tensor& t, Move move) {
  const Tensor distinct = unbroadcast(t);
  const auto move_all = [&](auto values) {
    for (auto& value : values) move(value);
    return from_vector(values, distinct.shape(), Device::cpu());
  };
  const Tensor values = is_complex(t.dtype()) ? move_all(distinct.to_vector<std::complex<double>>())
                                              : move_all(distinct.to_vector<double>());
  return broadcast_to(empty_like(distinct).assign(values), t.shape());
}

double factor_for(double key, const Nudge& nudge, DType dtype) {
  const double share = nudge.roundings * epsilon(dtype);
  return (std::hash<double>{}(key) >> nudge.number & 1) != 0 ? 1 + share : 1 - share;
}

double any_share(std::mt19937_64& random) {
  return std::uniform_real_distribution(-scatter_share, scatter_share)(random);
}

/// Adds instructions to a loop, and returns their numbers.
class Appender {
 public:
  explicit Appender(Loop& loop) : loop_(loop) {}

  int constant(Scalar number, DType dtype) { return load(Storage::immediate(number, dtype, Device::cpu())); }
  int cast(int value, DType dtype) { return loop_.program.add({Code::cast, dtype, {value}}); }
  int apply(std::string_view op, DType dtype, std::vector<int> args) {
    return loop_.program.add(
        {.code = Code::apply, .dtype = dtype, .args = std::move(args), .op = &pointwise::row(op)});
  }

  /// 1 plus or minus the nudge's roundings, at random for each point.
  int random_factor(const Nudge& nudge, DType dtype) {
    const int position = load(Storage::iota(loop_.shape, Device::cpu()));
    const int hash = apply("dither", i64, {position, constant(nudge.number << 24, i64)});
    const int is_up = cast(apply("bitwise_and", i64, {hash, constant(1, i64)}), dtype);
    const double share = nudge.roundings * epsilon(dtype);
    return apply("where", dtype, {is_up, constant(1 + share, dtype), constant(1 - share, dtype)});
  }

  /// Whether two floats differ by no more than the nudge can move them apart.
  int are_near(int a, int b, const Nudge& nudge) {
    constexpr double moves = 8;
    const DType dtype = loop_.program.code[a].dtype, wide = compute_dtype(dtype);
    const int distance = apply("abs", wide, {apply("subtract", wide, {cast(a, wide), cast(b, wide)})});
    const int limit = apply(
        "multiply", wide,
        {apply("abs", wide, {cast(b, wide)}), constant(moves * nudge.roundings * epsilon(dtype), wide)});
    return apply("less", boolean, {distance, limit});
  }

 private:
  int load(const Tensor& t) { return loop_.program.add(load_of(loop_, t)); }

  Loop& loop_;
};

/// Moved by roundings. Equal values move the same way, so that ops which compare them still find them equal.
Tensor nudged(const Tensor& t, const Nudge& nudge) {
  return moved(t, [&](auto& value) { value *= factor_for(std::abs(value), nudge, t.dtype()); });
}

/// A loop in which the result of each library function, and each term of a sum, moves by roundings. That
/// shows cancellation inside a fused kernel, as in 1 - tanh(x)^2, which no nudge of its inputs would. Any
/// other node is returned as it is.
Node with_nudged_arithmetic(const Node& node, const Nudge& nudge) {
  std::optional<Loop> loop = Loop::of(node);
  if (!loop || loop->plain_reference != nullptr) return node;
  const loop::Program plain = std::exchange(loop->program, {});
  Appender add(*loop);
  std::vector<int> new_id;
  std::vector<bool> is_moved;
  for (loop::Instruction instruction : plain.code) {
    const bool has_moved_args = std::ranges::any_of(instruction.args, [&](int arg) { return is_moved[arg]; });
    // The cheapest ops are rounded exactly, on a GPU as in the reference.
    const bool is_exact =
        instruction.op == nullptr || instruction.op->cost == 1 || !is_inexact(instruction.dtype);
    is_moved.push_back(is_floating(instruction.dtype) && (has_moved_args || !is_exact));
    for (int& arg : instruction.args) arg = new_id[arg];
    const DType dtype = instruction.dtype;
    const bool is_sum = instruction.code == Code::reduce && instruction.reduction == loop::Reduction::sum;
    if (is_sum && (dtype == f32 || dtype == f64))
      instruction.args[0] =
          add.apply("multiply", dtype, {instruction.args[0], add.random_factor(nudge, dtype)});
    // A GPU may find its own tanh(x) equal to their maximum, which the reference's would hit only by chance.
    if (has_moved_args && nudge.number % 2 == 1 && instruction.op != nullptr &&
        instruction.op->name == "equal") {
      const int is_near = add.are_near(instruction.args[0], instruction.args[1], nudge);
      new_id.push_back(
          add.apply("bitwise_or", boolean, {loop->program.add(std::move(instruction)), is_near}));
      continue;
    }
    if (is_exact) {
      new_id.push_back(loop->program.add(std::move(instruction)));
      continue;
    }
    const DType wide = instruction.dtype = compute_dtype(dtype);
    const int factor = add.constant(factor_for(static_cast<double>(new_id.size()), nudge, wide), wide);
    new_id.push_back(
        add.cast(add.apply("multiply", wide, {loop->program.add(std::move(instruction)), factor}), dtype));
  }
  for (const int result : plain.results) loop->program.results.push_back(new_id[result]);
  return loop->to_node(node.line);
}

/// Each element moved by a random share of itself.
Tensor scattered(const Tensor& t, std::mt19937_64& random) {
  return moved(t, [&](auto& value) { value *= 1 + any_share(random); });
}

/// Each element moved by a random share of the tensor's robust scale.
Tensor with_noise(const Tensor& t, std::mt19937_64& random) {
  const double scale = robust_scale(numbers(unbroadcast(t)));
  return moved(t, [&]<class T>(T& value) {
    if constexpr (std::is_same_v<T, double>) {
      value += scale * any_share(random);
    } else {
      value += T{scale * any_share(random), scale * any_share(random)};
    }
  });
}

bool holds_floats(const Tensor& t) { return t.storage()->is_addressed() && is_inexact(t.dtype()); }

}  // namespace

void ReferenceRun::set(const Storage& storage, const Tensor& values) {
  const std::shared_ptr<Storage> copy = Storage::allocate(Device::cpu(), storage.bytes());
  transfer(bytes_of(copy), values);
  storages_[&storage] = copy;
}

Tensor ReferenceRun::get(const Tensor& t) {
  if (!t.storage()->is_addressed()) return t;
  std::shared_ptr<Storage>& storage = storages_[t.storage().get()];
  if (!storage && t.storage()->kind() == Storage::Kind::memory) set(*t.storage(), bytes_of(t.storage()));
  if (!storage) storage = Storage::allocate(Device::cpu(), t.storage()->bytes());
  return with_storage(t, storage);
}

bool ReferenceRun::run(const std::vector<Node>& nodes, const std::vector<Tensor>& results) {
  std::unordered_map<const Storage*, size_t> last_use;
  for (size_t position = 0; position < nodes.size(); ++position) {
    for_each_addressed(nodes[position],
                       [&](const Tensor& t, bool /*is_output*/) { last_use[t.storage().get()] = position; });
  }
  for (const Tensor& t : results) last_use[t.storage().get()] = nodes.size();

  for (size_t position = 0; position < nodes.size(); ++position) {
    const Node& node = nodes[position];
    if (node.outputs.empty()) continue;
    Node host = node;
    transform_operands(host, [&](const Tensor& t) { return get(t); });
    if (!nudge_) {
      host.op->reference(host);
    } else if (!nudge_->scatters) {
      run_nudged(node, std::move(host), *nudge_);
    } else if (!run_scattered(node, std::move(host))) {
      return false;
    }

    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      if (is_output) computed_.insert(t.storage().get());
      if (last_use.at(t.storage().get()) == position) storages_.erase(t.storage().get());
    });
  }
  return true;
}

void ReferenceRun::run_nudged(const Node& node, Node host, const Nudge& nudge) const {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    const bool may_round =
        t.dtype() == compute_dtype(t.dtype()) || computed_.contains(t.storage().get()) ||
        (!nudge.spares_exact_inputs && node.op->relative_error(node) >= 2 * epsilon(t.dtype()));
    if (holds_floats(t) && may_round) host.inputs[i] = nudged(host.inputs[i], nudge);
  }
  host = with_nudged_arithmetic(host, nudge);
  host.op->reference(host);
}

bool ReferenceRun::run_scattered(const Node& node, Node host) {
  const auto is_carried = [&](const Tensor& t) { return carried_.contains(t.storage().get()); };
  const std::optional<Loop> loop = Loop::of(node);
  const bool carries = loop && !loop->reduces() && std::ranges::any_of(node.inputs, is_carried);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    // A factor on the old value, such as its decay, would move it too.
    if (holds_floats(t) && !(carries && (is_carried(t) || unbroadcast(t).size() == 1)))
      host.inputs[i] = scattered(host.inputs[i], random_);
  }
  try {
    host.op->reference(host);
  } catch (const IndexError&) {
    return false;
  } catch (const IterationLimitError&) {
    return false;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (carries) carried_.insert(node.outputs[i].storage().get());
    // Only a loop is known to compute an element from that element's terms alone.
    if (const Tensor t = unbroadcast(host.outputs[i]); !loop && holds_floats(t))
      t.assign(with_noise(t, random_));
  }
  return true;
}

}  // namespace snug::detail
