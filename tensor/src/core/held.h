#pragma once

#include <fmt/format.h>
#include <snug/error.h>

#include <memory>
#include <string_view>

namespace snug::detail {

/// What a handle of the class `type` refers to. Throws Error if it was moved from.
template <class State>
State& held(const std::shared_ptr<State>& state, std::string_view type) {
  if (!state) throw Error(fmt::format("this {} was moved from, and is empty", type));
  return *state;
}

}  // namespace snug::detail
