#include "cudnn/plan.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "core/lru_cache.h"
#include "cuda/api.h"
#include "cuda/room.h"
#include "cuda/sanitizer.h"
#include "cudnn/handles.h"
#include "jit/cuda/toolchain.h"
#include "jit/disk_cache.h"

namespace snug::cudnn {
namespace {

using Notes = std::vector<cudnnBackendNumericalNote_t>;
using Plans = std::vector<Descriptor>;

/// Which of the ranked engines are wanted.
struct Request {
  Notes refused;
  bool may_compile = true;
  size_t first = 0;
  size_t count = 1;

  bool allows(const Descriptor& config) const {
    const Descriptor engine =
        config.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
    const Notes own = engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                              CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    if (std::ranges::find_first_of(own, refused) != own.end()) return false;
    return may_compile ||
           std::ranges::count(engine.get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                     CUDNN_BEHAVIOR_NOTE_TYPE_COUNT),
                              CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
  }
};

Descriptor new_plan(cudnnHandle_t handle) {
  // Marked as deprecated, but a plan cannot be read back from its text without it.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle);
#pragma GCC diagnostic pop
}

Descriptor new_operation_graph(cudnnHandle_t handle) {
  // Likewise, but engines that are not compiled at run time still learn the device from it.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR).set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle);
#pragma GCC diagnostic pop
}

std::vector<Descriptor> ranked_configs(const Graph& graph, cudnnBackendHeurMode_t mode,
                                       cudnnHandle_t handle) {
  try {
    return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
             new_operation_graph(handle).set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.operations()).finalize())
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
        .finalize()
        .get_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  } catch (const Unsupported&) {
    return {};
  }
}

struct Choice {
  Plans plans;
  /// An engine that ranks higher failed, perhaps only for want of memory.
  bool is_makeshift = false;
};

Choice search(const Graph& graph, const Request& request, int64_t workspace, cudnnHandle_t handle) {
  std::exception_ptr failure;
  Plans plans;
  size_t fitting = 0;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : ranked_configs(graph, mode, handle)) {
      if (!request.allows(config)) continue;
      try {
        const Descriptor plan =
            new_plan(handle).set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config).finalize();
        if (plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE).at(0) > workspace) continue;
        if (fitting++ >= request.first) plans.push_back(plan);
        if (plans.size() == request.count) return {plans, failure != nullptr};
      } catch (const Unsupported&) {
        continue;  // The ranking includes engines that turn the problem down on a closer look.
      } catch (const CudaError&) {
        failure = std::current_exception();
      }
    }
    // The fallbacks are for want of any other, and can be a hundred times slower.
    if (fitting > 0) return {plans, failure != nullptr};
  }
  if (failure) std::rethrow_exception(failure);
  return {};
}

/// The disk cache only saves time, so a plan that cannot be written or read back is not an error.
std::optional<Descriptor> read_plan(const std::string& key, cudnnHandle_t handle) {
  const std::optional<std::string> text = jit::read_cached(key);
  if (!text) return {};
  try {
    return new_plan(handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, std::vector<char>(text->begin(), text->end()))
        .finalize();
  } catch (const CudaError&) {
    return {};
  }
}

void write_plan(const std::string& key, const Descriptor& plan) {
  try {
    jit::write_cached(key, plan.get_text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION));
  } catch (const CudaError&) {
    return;
  }
}

std::shared_ptr<Plans> find_plans(const Graph& graph, const Request& request, int64_t workspace,
                                  const Target& target) {
  std::string key = fmt::format("{} in {} bytes, {} from {}{}, without", platform(target), workspace,
                                request.count, request.first, request.may_compile ? "" : ", precompiled");
  for (const cudnnBackendNumericalNote_t note : request.refused)
    key += fmt::format(" {}", static_cast<int>(note));
  for (const Descriptor& operation : graph.operations()) key += '\n' + operation.contents();

  // Never destroyed: plans hold CUDA objects, and the runtime may be gone first.
  static auto* const known = new detail::LruCache<Plans>(256);
  return known->get(target.device.str() + key, [&] {
    auto plans = std::make_shared<Plans>();
    with_planning_handle(target.device, [&](cudnnHandle_t handle) {
      const bool is_stored = request.count == 1;
      if (const std::optional<Descriptor> plan = is_stored ? read_plan(key, handle) : std::nullopt)
        return plans->push_back(*plan);
      const Choice choice = cuda::with_room(target.device, "cuDNN's kernels",
                                            [&] { return search(graph, request, workspace, handle); });
      *plans = choice.plans;
      if (is_stored && !plans->empty() && !(choice.is_makeshift && cuda::is_nearly_full(target.device)))
        write_plan(key, plans->front());
    });
    return plans;
  });
}

class PlanLaunch final : public Launch {
 public:
  PlanLaunch(Descriptor plan, const Graph& graph, const Target& target)
      : plan_(std::move(plan)),
        bindings_(graph.bindings()),
        scratch_bytes_(graph.scratch_bytes()),
        workspace_bytes_(target.workspace),
        device_(target.device) {}

  void enqueue(const Addresses& at) const override {
    std::vector<Binding> bindings = bindings_;  // cuDNN wants numbers by mutable address.
    std::vector<int64_t> ids;
    std::vector<void*> addresses;
    for (Binding& binding : bindings) {
      ids.push_back(binding.id);
      addresses.push_back(address_of(binding, at));
      cuda::mark_written(addresses.back(), binding.written_bytes, at.stream);
    }
    cuda::mark_written(at.workspace, workspace_bytes_, at.stream);
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, in_workspace(at, scratch_bytes_))
        .finalize();

    const cuda::DeviceScope scope(device_);
    with_handle_on(device_, at.stream, [&](cudnnHandle_t handle) {
      // A kernel is loaded at its first launch.
      cuda::with_room(device_, "cuDNN's kernels", [&] {
        check(cudnnBackendExecute(handle, plan_.native(), arguments.native()), "cudnnBackendExecute");
      });
    });
  }

 private:
  static void* in_workspace(const Addresses& at, int64_t offset) {
    return static_cast<std::byte*>(at.workspace) + offset;
  }

  static void* address_of(Binding& binding, const Addresses& at) {
    switch (binding.place) {
      case Binding::Place::input: return at.inputs[binding.position];
      case Binding::Place::output: return at.outputs[binding.position];
      case Binding::Place::scratch: return in_workspace(at, binding.position);
      case Binding::Place::number: break;
    }
    return &binding.number;
  }

  Descriptor plan_;
  std::vector<Binding> bindings_;
  int64_t scratch_bytes_;
  int64_t workspace_bytes_;
  Device device_;
};

void warn_once(Device device, const CudaError& error) {
  static std::atomic_flag has_warned;
  if (has_warned.test_and_set()) return;
  fmt::print(stderr, "snug: convolutions and attention on {} use slower kernels where cuDNN fails: {}\n",
             device, error.what());
}

std::vector<std::unique_ptr<Launch>> launches_for(const std::function<Graph()>& describe,
                                                  const Request& request, const Target& target) {
  const cuda::DeviceScope scope(target.device);
  std::vector<std::unique_ptr<Launch>> launches;
  try {
    keep_a_spare_handle(target.device);
    const Graph graph = describe();
    const std::shared_ptr<Plans> plans =
        find_plans(graph, request, target.workspace - graph.scratch_bytes(), target);
    for (const Descriptor& plan : *plans)
      launches.push_back(std::make_unique<PlanLaunch>(plan, graph, target));
  } catch (const CudaError& error) {
    warn_once(target.device, error);
  }
  return launches;
}

}  // namespace

std::unique_ptr<Launch> prepare(const std::function<Graph()>& describe, const Notes& refused,
                                const Target& target) {
  std::vector<std::unique_ptr<Launch>> launches = launches_for(describe, {refused}, target);
  return launches.empty() ? nullptr : std::move(launches[0]);
}

std::vector<std::unique_ptr<Launch>> prepare_precompiled(const std::function<Graph()>& describe,
                                                         const Notes& refused, const Target& target,
                                                         size_t first, size_t count) {
  Request request{refused, false, first, count};
  request.refused.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return launches_for(describe, request, target);
}

std::string platform(const Target& target) {
  // A stored plan may hold code that cuDNN had NVRTC compile.
  return fmt::format("cuDNN {} and {} on {} with {} multiprocessors", cudnnGetVersion(),
                     jit::compiler_identity(), target.gpu.name, target.gpu.multiprocessors);
}

}  // namespace snug::cudnn
