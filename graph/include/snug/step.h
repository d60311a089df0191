#pragma once

#include <snug/tensor.h>

#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

// A step is a function of tensors that returns nothing, a tensor, or a tuple, pair, array or vector of
// tensors. This file turns any such function into one of a list of tensors, and its results back.

namespace snug {

/// An input of a step: a Spec, or an example tensor, whose values are not used.
struct StepInput {
  // NOLINTBEGIN(google-explicit-constructor)
  StepInput(Spec given) : spec(std::move(given)) {}
  StepInput(const Tensor& given) : spec(given.spec()), example(given) {}
  // NOLINTEND(google-explicit-constructor)

  Spec spec;
  Tensor example;
};

namespace detail {

using FlatStep = std::function<std::vector<Tensor>(std::vector<Tensor>&)>;

template <class>
using TensorArgument = Tensor&;

/// What `Step` returns, when it is called with a tensor for each of `Inputs`.
template <class Step, class... Inputs>
using StepResult = std::decay_t<std::invoke_result_t<Step&, TensorArgument<Inputs>...>>;

template <class Result>
std::vector<Tensor> to_list(Result result) {
  if constexpr (std::is_convertible_v<Result, Tensor>) {
    return {std::move(result)};
  } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return result;
  } else {
    return std::apply([](const auto&... tensors) { return std::vector<Tensor>{tensors...}; }, result);
  }
}

template <class Result>
Result from_list(std::vector<Tensor> list) {
  if constexpr (std::is_void_v<Result>) {
    return;
  } else if constexpr (std::is_convertible_v<Result, Tensor>) {
    return list[0];
  } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return list;
  } else {
    Result result;
    std::apply([next = list.begin()](auto&... tensors) mutable { ((tensors = *next++), ...); }, result);
    return result;
  }
}

/// The result refers to `step`.
template <class Step, size_t... Index>
FlatStep flatten_step(Step& step, std::index_sequence<Index...> /*inputs*/) {
  return [&step]([[maybe_unused]] std::vector<Tensor>& inputs) -> std::vector<Tensor> {
    if constexpr (std::is_void_v<decltype(step(inputs[Index]...))>) {
      step(inputs[Index]...);
      return {};
    } else {
      return to_list(step(inputs[Index]...));
    }
  };
}

}  // namespace detail
}  // namespace snug
