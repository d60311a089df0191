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

}  // namespace

Tensor nudged(const Tensor& t, const Nudge& nudge) {
  return moved(t, [&](auto& value) { multiply(value, factor_for(std::abs(value), nudge, t.dtype())); });
}

Node with_nudged_functions(const Node& node, const Nudge& nudge) {
  using Code = loop::Instruction::Code;
  std::optional<loop::Loop> loop = loop::Loop::of(node);
  if (!loop || loop->plain_reference != nullptr) return node;
  const loop::Program plain = std::exchange(loop->program, {});
  std::vector<int> new_id;
  for (loop::Instruction instruction : plain.code) {
    for (int& arg : instruction.args) arg = new_id[arg];
    const DType dtype = instruction.dtype;
    // The cheapest ops are rounded exactly, on a GPU as in the reference.
    if (instruction.op == nullptr || instruction.op->cost == 1 || !is_inexact(dtype)) {
      new_id.push_back(loop->program.add(std::move(instruction)));
      continue;
    }
    const DType wide = instruction.dtype = compute_dtype(dtype);
    const Tensor factor =
        Storage::immediate(factor_for(static_cast<double>(new_id.size()), nudge, wide), wide, Device::cpu());
    const int input = loop->add_input(loop::Access::of(broadcast_to(factor, loop->shape)));
    const std::vector<int> args = {loop->program.add(std::move(instruction)),
                                   loop->program.add({.code = Code::load, .dtype = wide, .input = input})};
    const int product = loop->program.add(
        {.code = Code::apply, .dtype = wide, .args = args, .op = &pointwise::row("multiply")});
    new_id.push_back(loop->program.add({Code::cast, dtype, {product}}));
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
