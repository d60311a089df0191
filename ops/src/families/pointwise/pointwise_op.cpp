// The rows that users add to the table.

#include <snug/custom.h>

#include <map>

#include "backend/global.h"
#include "pointwise/table.h"

namespace snug {
namespace {

struct UserRow {
  std::string expression;
  pointwise::Row row;
};

/// Loops hold rows by address, so none is ever removed.
detail::Global<std::map<std::string, UserRow, std::less<>>> user_rows;

// An expression's cost is not known. This is that of an exponential.
constexpr int assumed_cost = 10;

std::string row_name(const std::string& name) { return std::string(pointwise::user_prefix) + name; }

}  // namespace

const pointwise::Row* pointwise::find_user_row(std::string_view name) {
  const auto [lock, rows] = user_rows.lock();
  const auto found = rows.find(name);
  return found == rows.end() ? nullptr : &found->second.row;
}

void PointwiseOp::define(const std::string& expression, HostFunction reference) const {
  const auto [lock, rows] = user_rows.lock();
  const auto [entry, is_new] = rows.try_emplace(row_name(name_), UserRow{expression});
  auto& [kept_name, user] = *entry;
  if (is_new)
    user.row = {.name = kept_name, .device = user.expression, .reference = {reference}, .cost = assumed_cost};
  if (user.expression != expression || user.row.reference.real != reference)
    throw Error(fmt::format("PointwiseOp: '{}' has another definition already", name_));
}

Tensor PointwiseOp::apply(const std::vector<Tensor>& operands) const {
  if (operands.size() != arity_) {
    throw Error(fmt::format("{} at {}: it takes {} tensor(s), not {}", name_, SourceLine::last_call().str(),
                            arity_, operands.size()));
  }
  const auto forward = [&] {
    return std::vector{pointwise::apply(row_name(name_), {operands.begin(), operands.end()})};
  };
  const auto refuse = [name = name_](const Backward&) -> std::vector<Tensor> {
    throw Error(fmt::format(
        "value_and_grad: {} has no gradient; give its PointwiseOp one, or use stop_gradient", name));
  };
  return custom_gradient(operands, forward, gradient_ ? gradient_ : refuse)[0];
}

}  // namespace snug
