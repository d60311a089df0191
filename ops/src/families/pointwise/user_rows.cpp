#include "pointwise/user_rows.h"

#include <map>
#include <mutex>

namespace snug::pointwise {
namespace {

struct UserRow {
  std::string expression;
  Row row;
};

struct UserRows {
  std::mutex mutex;
  std::map<std::string, UserRow, std::less<>> by_name;
};

UserRows& user_rows() {
  static auto* const rows = new UserRows;
  return *rows;
}

// An expression's cost is not known. This is that of an exponential.
constexpr int assumed_cost = 10;

}  // namespace

void add_user_row(const std::string& name, const std::string& expression, HostFunction<double> reference) {
  if (find_own_row(name) != nullptr) throw Error(fmt::format("PointwiseOp: snug has an op named '{}'", name));
  const std::lock_guard lock(user_rows().mutex);
  const auto [entry, is_new] = user_rows().by_name.try_emplace(name, UserRow{expression});
  auto& [kept_name, user] = *entry;
  if (is_new)
    user.row = {.name = kept_name, .device = user.expression, .reference = {reference}, .cost = assumed_cost};
  if (user.expression != expression || user.row.reference.real != reference)
    throw Error(fmt::format("PointwiseOp: '{}' has another definition already", name));
}

const Row* find_user_row(std::string_view name) {
  const std::lock_guard lock(user_rows().mutex);
  const auto found = user_rows().by_name.find(name);
  return found == user_rows().by_name.end() ? nullptr : &found->second.row;
}

}  // namespace snug::pointwise
