// From a row of the table and the user's operands to a loop: promotion, broadcasting and the gradient rule.

#include <algorithm>

#include "core/host_convert.h"
#include "core/tracer.h"
#include "pointwise/table.h"
#include "pointwise/write.h"

namespace snug::pointwise {
namespace {

bool fits(Scalar value, DType dtype) {
  if (!is_integer(dtype)) return true;
  int64_t stored = 0;
  detail::store_scalar(&stored, dtype, value);
  return detail::load_scalar(&stored, dtype).integer() == value.integer();
}

DType operand_dtype(const Row& op, const std::vector<Operand>& operands) {
  DType dtype = boolean;
  for (const Operand& operand : operands) {
    if (!operand.is_scalar()) dtype = promote(dtype, operand.tensor().dtype());
  }
  for (const Operand& operand : operands) {
    if (operand.is_scalar() && operand.scalar().kind() > kind_of(dtype))
      dtype = operand.scalar().default_dtype();
  }
  // `bytes < 1000` has an answer, although `bytes + 1000` has no u8.
  const auto is_too_large = [&](const Operand& operand) {
    return operand.is_scalar() && !fits(operand.scalar(), dtype);
  };
  if (op.result == Result::logical && std::any_of(operands.begin(), operands.end(), is_too_large))
    dtype = i64;

  const Reference& takes = op.reference;
  if (!is_inexact(dtype) && takes.integer == nullptr) dtype = f32;
  if (is_floating(dtype) && takes.real == nullptr && takes.complex != nullptr) dtype = c64;
  if ((is_floating(dtype) && takes.real == nullptr) || (dtype == c64 && takes.complex == nullptr)) {
    throw TypeError(
        fmt::format("{} at {}: it does not take {}", op.name, SourceLine::last_call().str(), dtype));
  }
  return dtype;
}

std::vector<Tensor> gradients(const Row& op, const Backward& backward) {
  // A formula of several steps is worked in f32, so that a 16-bit gradient is rounded once.
  const auto working = [&](const std::vector<Tensor>& tensors, size_t i) {
    if (i >= tensors.size()) return Tensor();
    return op.cost > 1
               ? tensors[i].to(promote(tensors[i].dtype(), compute_dtype(backward.outputs[0].dtype())))
               : tensors[i];
  };
  const Point point{working(backward.inputs, 0), working(backward.inputs, 1), working(backward.inputs, 2),
                    working(backward.outputs, 0), working(backward.grads, 0)};
  std::vector<Tensor> result(backward.inputs.size());
  for (size_t i = 0; i < result.size(); ++i) {
    if (backward.wanted[i] && op.gradients.at(i) != nullptr) result[i] = op.gradients.at(i)(point);
  }
  return result;
}

void require_fit(const Row& op, const Spec& result, const Tensor& into) {
  require_writable(into, op.name);
  const auto misfit = [&] {
    return fmt::format("{} in place: a result of {} does not fit into {}", op.name, result, into.spec());
  };
  if (result.shape != into.shape()) throw ShapeError(misfit());
  if (kind_of(result.dtype) > kind_of(into.dtype())) throw TypeError(misfit());
}

}  // namespace

DType result_dtype(const Row& op, DType operands) {
  if (op.result == Result::logical) return boolean;
  return op.result == Result::real && operands == c64 ? f32 : operands;
}

Tensor immediate_for(Scalar value, DType dtype, Device device, std::string_view op) {
  if (!fits(value, dtype))
    throw TypeError(fmt::format("{}: {} is out of the range of {}", op, value.integer(), dtype));
  return Storage::immediate(detail::as_operand(value, dtype), compute_dtype(dtype), device);
}

Tensor apply(std::string_view name, const std::vector<Operand>& operands, const Tensor& into) {
  const Row& op = row(name);
  if (name.starts_with(user_prefix)) name.remove_prefix(user_prefix.size());
  const DType dtype = operand_dtype(op, operands);
  std::vector<Tensor> inputs;
  Spec result{{}, result_dtype(op, dtype)};
  for (const Operand& operand : operands) {
    if (operand.is_scalar()) continue;
    inputs.push_back(operand.tensor());
    result.shape = broadcast_shapes(result.shape, operand.tensor().shape(), name);
  }
  const Device device = common_device(inputs, name);
  if (into.defined()) require_fit(op, result, into);

  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].is_scalar()) continue;
    // A comparison rounds the number as the tensor's elements were, so that `full(0.1, f16) == 0.1`.
    const Scalar number = operands[i].scalar();
    inputs.insert(inputs.begin() + static_cast<ptrdiff_t>(i),
                  op.result == Result::logical ? Storage::immediate(number, dtype, device)
                                               : immediate_for(number, dtype, device, name));
  }

  const auto forward = [&] {
    loop::Builder loop(std::string(name), result.shape, device);
    std::vector<loop::Value> values;
    values.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      values.push_back(
          loop.load(into.defined() ? safe_to_read(input, into) : input).to(compute_dtype(dtype)));
    }
    return write(into.defined() ? into : empty(result.shape, result.dtype, device),
                 loop::apply(op.name, values));
  };
  return detail::differentiable(inputs, forward,
                                [&op](const Backward& backward) { return gradients(op, backward); });
}

}  // namespace snug::pointwise
