#include "verify/nudge.h"

#include <snug/create.h>
#include <snug/views.h>

#include <cmath>
#include <utility>

#include "loop/loop.h"
#include "verify/host_copy.h"
#include "verify/scale.h"

namespace snug::detail {
namespace {

using loop::Loop;
using Code = loop::Instruction::Code;

/// The values of a tensor on the CPU, after `move` has changed each in place.
template <class Move>
Tensor moved(const Tensor& t, Move move) {
  const Tensor distinct = unbroadcast(t);
  const auto move_all = [&](auto values) {
    for (auto& value : values) move(value);
    return from_vector(values, distinct.shape(), Device::cpu());
  };
  const Tensor values = t.dtype() == c64 ? move_all(distinct.to_vector<std::complex<float>>())
                                         : move_all(distinct.to_vector<double>());
  return broadcast_to(empty_like(distinct).assign(values), t.shape());
}

template <class T>
void multiply(T& value, double factor) {
  value *= static_cast<decltype(std::abs(value))>(factor);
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

 private:
  int load(const Tensor& t) {
    const int input = loop_.add_input(loop::Access::of(broadcast_to(t, loop_.shape)));
    return loop_.program.add({.code = Code::load, .dtype = t.dtype(), .input = input});
  }

  Loop& loop_;
};

}  // namespace

Tensor nudged(const Tensor& t, const Nudge& nudge) {
  return moved(t, [&](auto& value) { multiply(value, factor_for(std::abs(value), nudge, t.dtype())); });
}

Node with_nudged_arithmetic(const Node& node, const Nudge& nudge) {
  std::optional<Loop> loop = Loop::of(node);
  if (!loop || loop->plain_reference != nullptr) return node;
  const loop::Program plain = std::exchange(loop->program, {});
  Appender add(*loop);
  std::vector<int> new_id;
  for (loop::Instruction instruction : plain.code) {
    for (int& arg : instruction.args) arg = new_id[arg];
    const DType dtype = instruction.dtype;
    const bool is_sum = instruction.code == Code::reduce && instruction.reduction == loop::Reduction::sum;
    if (is_sum && (dtype == f32 || dtype == f64))
      instruction.args[0] =
          add.apply("multiply", dtype, {instruction.args[0], add.random_factor(nudge, dtype)});
    // The cheapest ops are rounded exactly, on a GPU as in the reference.
    if (instruction.op == nullptr || instruction.op->cost == 1 || !is_inexact(dtype)) {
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

Tensor scattered(const Tensor& t, std::mt19937_64& random) {
  return moved(t, [&](auto& value) { multiply(value, 1 + any_share(random)); });
}

Tensor with_noise(const Tensor& t, std::mt19937_64& random) {
  const double scale = robust_scale(numbers(unbroadcast(t)));
  return moved(t, [&]<class T>(T& value) {
    if constexpr (std::is_same_v<T, double>) {
      value += scale * any_share(random);
    } else {
      value += T(std::complex{scale * any_share(random), scale * any_share(random)});
    }
  });
}

}  // namespace snug::detail
