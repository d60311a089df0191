#pragma once

#include <snug/plan.h>

#include <functional>
#include <optional>

// Makes a model that is larger than the card:
//
//   const PoolOptions options{.budget = 22_GiB, .host_budget = 48_GiB};
//   const auto step = with_offloading(options, [&] { return TrainingStep(Llama::random(config, bf16)); });
//   auto train = Pool(default_device(), options).capture(step, ids, targets);

namespace snug {

namespace detail {
void run_offloading(const PoolOptions& options, const std::function<void()>& create, Device device);
}

/// Returns `create()`. The tensors that it makes on `device` never take more than `options.budget` there, and
/// at the end three quarters of it: earlier ones of 1 KiB or more move to host memory to make room. They stay
/// ordinary tensors of that device, which eager ops reach over the link. Throws OutOfMemory if the host
/// budget is used up too. With no host budget it only calls `create`.
template <class Create>
auto with_offloading(const PoolOptions& options, Create&& create, Device device = default_device()) {
  std::optional<std::decay_t<decltype(create())>> made;
  detail::run_offloading(
      options, [&] { made.emplace(create()); }, device);
  return std::move(*made);
}

}  // namespace snug
