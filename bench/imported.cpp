#include "imported.h"

#include <algorithm>
#include <filesystem>

#include "harness.h"

#if SNUG_WITH_TORCH_IMPORT
#include <snug/torch_import.h>
#endif

namespace bench {

using namespace snug;

std::vector<std::string> imported_workloads(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code status;
  for (const auto& entry : std::filesystem::directory_iterator(folder, status)) {
    if (entry.path().extension() == ".pt2") names.push_back(entry.path().stem());
  }
  if (names.empty())
    throw Error(fmt::format("there is no .pt2 in '{}'; export_peers.py writes them", folder));
  std::ranges::sort(names);
  return names;
}

#if SNUG_WITH_TORCH_IMPORT

namespace {

using Tensors = std::vector<Tensor>;

/// That of the twin.
std::unique_ptr<optim::Optimizer> optimizer_for(const std::string& workload,
                                                const nn::Parameters& parameters) {
  const auto kept = []<class Kind>(Kind optimizer) { return std::make_unique<Kind>(std::move(optimizer)); };
  if (workload == "resnet50_train")
    return kept(optim::SGD(parameters, {.rate = 0.01, .momentum = 0.9, .weight_decay = 1e-4}));
  if (workload == "vit_b_train") return kept(optim::AdamW(parameters, {.rate = 1e-4, .weight_decay = 0.05}));
  if (workload == "bert_train") return kept(optim::AdamW(parameters, {.rate = 2e-5}));
  return kept(optim::SGD(parameters, {.rate = 1e-3}));
}

using Step = std::function<Tensors(const Tensors&)>;

void measure_list(const std::string& workload, const Step& step, const Tensors& inputs) {
  Measurement measurement(workload, "snug: imported");
  // A plan counts a tensor that the step closes over as it does an input.
  const AnyGraph graph = measurement.capture({}, [&] { return step(inputs); });
  const auto check = [&] {
    if (workload != "sd_vae_decode") return require_verified(graph, {}, 0x1p24);
    // `verify` cannot sample a part of one image, and would take many minutes.
    require_as_eager(graph.replay({})[0], step(inputs)[0], std::ssize(graph.plan().kernels));
  };
  measurement.of_step([&] { graph.replay({}); }, check, {.runs = 7, .inner = 10});
}

}  // namespace

void measure_imported(const std::string& folder, const std::string& workload) {
  const torch_import::Model model(folder + "/" + workload + ".pt2");
  const TensorMap saved = load_safetensors(folder + "/" + workload + ".safetensors");
  Tensors inputs;
  for (size_t i = 0; i < saved.size(); ++i) inputs.push_back(saved.at(std::to_string(i)));
  if (!workload.ends_with("_train")) return measure_list(workload, model, inputs);

  const std::unique_ptr<optim::Optimizer> optimizer = optimizer_for(workload, model.parameters());
  const auto step = [&](const Tensors& given) {
    Tensors tensors = model.parameters().tensors();
    const auto learnt = std::ssize(tensors);
    // As a layer inside a model, it also gives the gradient of its input.
    if (workload == "moe_layer_train") tensors.push_back(given[0]);
    const auto [loss, grads] = value_and_grad([&] { return model(given)[0]; }, tensors);
    optimizer->step({grads.begin(), grads.begin() + learnt});
    Tensors results = {loss};
    results.insert(results.end(), grads.begin() + learnt, grads.end());
    return results;
  };
  measure_list(workload, step, inputs);
}

#else

void measure_imported(const std::string& /*folder*/, const std::string& /*workload*/) {
  throw Error("this build has no snug::torch_import");
}

#endif

}  // namespace bench
