#include "gemm/problem.h"

#include <algorithm>
#include <utility>

namespace snug::gemm {
namespace {

/// Makes `into` walk `other` as well, if one stride for each operand can do that.
bool try_merge(Axis& into, const Axis& other) {
  const auto continues = [](const Axis& outer, const Axis& inner) {
    return std::ranges::all_of(
        roles, [&](Role role) { return outer.stride[role] == checked_mul(inner.stride[role], inner.size); });
  };
  if (into.size == 1 || continues(into, other)) {
    into.stride = other.stride;
  } else if (!continues(other, into)) {
    return false;
  }
  into.size *= other.size;
  return true;
}

}  // namespace

Problem::Problem(const Operands& operands, const Settings& given) : settings(given) {
  const Tensor& out = operands.outputs[0];
  const int64_t batch_rank = out.ndim() - 2;
  m.size = out.shape(-2);
  n.size = out.shape(-1);
  k.size = operands.inputs[0].shape(-1);
  for (int64_t axis = 0; axis < batch_rank; ++axis) batch.push_back({out.shape(axis)});

  const auto add = [&](Role role, const std::vector<Tensor>& tensors, size_t index, Axis& rows,
                       Axis& columns) {
    if (index >= tensors.size()) return;
    const Tensor& t = tensors[index];
    matrices[role] = Matrix{t.dtype(), t.alignment(), index};
    for (int64_t axis = 0; axis < batch_rank; ++axis) batch[axis].stride[role] = t.strides()[axis];
    rows.stride[role] = t.strides()[batch_rank];
    columns.stride[role] = t.strides()[batch_rank + 1];
  };
  add(left, operands.inputs, 0, m, k);
  add(right, operands.inputs, 1, k, n);
  add(result, operands.outputs, 0, m, n);
  add(bias, operands.inputs, 2, m, n);
  add(residual, operands.inputs, 3, m, n);

  fold_batch();
  if (std::abs(n.stride[result]) < std::abs(m.stride[result])) {
    std::swap(m, n);
    swap_roles(left, right);
  }
  if (n.stride[bias] != 0) swap_roles(bias, residual);
}

void Problem::fold_batch() {
  std::vector<Axis> inner_first = std::exchange(batch, {});
  std::erase_if(inner_first, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::sort(inner_first, {}, [](const Axis& axis) { return std::abs(axis.stride[result]); });
  for (const Axis& axis : inner_first) {
    if (axis.stride[right] == 0 && try_merge(m, axis)) continue;
    if (axis.stride[left] == 0 && try_merge(n, axis)) continue;
    if (batch.empty() || !try_merge(batch.back(), axis)) batch.push_back(axis);
  }
}

void Problem::swap_roles(Role first, Role second) {
  std::swap(matrices[first], matrices[second]);
  for (Axis* axis : {&m, &n, &k}) std::swap(axis->stride[first], axis->stride[second]);
  for (Axis& axis : batch) std::swap(axis.stride[first], axis.stride[second]);
}

std::vector<Axis> Problem::axes() const {
  std::vector<Axis> all = {m, n, k};
  all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

int64_t Problem::batch_size() const {
  int64_t size = 1;
  for (const Axis& axis : batch) size *= axis.size;
  return size;
}

double Problem::multiply_adds() const {
  return static_cast<double>(batch_size() * m.size * n.size) * static_cast<double>(k.size);
}

ByRole<void*> Problem::addresses(const Addresses& at) const {
  ByRole<void*> found{};
  for (const Role role : roles) {
    if (has(role)) found[role] = (role == result ? at.outputs : at.inputs)[(*this)[role].index];
  }
  return found;
}

std::string Problem::str() const {
  constexpr ByRole<std::string_view> names = {"left", "right", "result", "bias", "residual"};
  constexpr std::array activations = {"", ", relu", ", gelu_tanh"};
  Shape sizes = {m.size, n.size, k.size};
  for (const Axis& axis : batch) sizes.push_back(axis.size);
  std::string text =
      fmt::format("(m, n, k, batch...) = {}{}{}", format_shape(sizes),
                  activations[static_cast<size_t>(settings.activation)], settings.tf32 ? ", TF32" : "");
  for (const Role role : roles) {
    if (!has(role)) continue;
    Strides strides = {m.stride[role], n.stride[role], k.stride[role]};
    for (const Axis& axis : batch) strides.push_back(axis.stride[role]);
    text += fmt::format("; {}: {}, strides {}, aligned to {}", names[role], (*this)[role].dtype,
                        format_shape(strides), (*this)[role].alignment);
  }
  return text;
}

}  // namespace snug::gemm
