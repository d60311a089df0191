// Trains a HyenaDNA-shaped model, with the whole step in one graph and under a memory budget.

#include <snug/snug.h>

#include <cmath>
#include <optional>

#include "common/command_line.h"
#include "models/hyena.h"
#include "models/hyena_data.h"
#include "models/training_step.h"

using namespace snug;

namespace {

struct Settings {
  example::HyenaConfig model;
  std::string fasta;
  int64_t batch = 16;
  int64_t length = 128;
  int64_t steps = 300;
  double rate = 2e-3;
  double weight_decay = 0.1;
  int64_t budget = 24_GiB;
  bool plan_only = false;
  std::string record;
};

bool train(const Settings& settings) {
  if (settings.plan_only) set_default_device(Device::meta());
  const auto genome = settings.fasta.empty() ? std::nullopt : std::optional(example::Genome(settings.fasta));
  const example::TrainingStep step(example::Hyena(settings.model),
                                   {.rate = settings.rate, .weight_decay = settings.weight_decay});
  const Spec ids{{settings.batch, settings.length}, i32};
  if (settings.plan_only) {
    const Plan planned = plan({.budget = settings.budget}, step, ids, ids);
    fmt::print("{}\n", planned);
    return planned.fits();
  }
  Pool pool(default_device(), {.budget = settings.budget});
  const auto graph = pool.capture(step, ids, ids);
  fmt::print("{} weights; a step needs {}\n", step.optimizer.parameters().size(),
             format_bytes(graph.plan().peak));

  TensorMap record = {{"rate", full({}, settings.rate, f64)},
                      {"decay", full({}, settings.weight_decay, f64)}};
  if (!settings.record.empty()) {
    for (const auto& [name, weight] : step.model.weights) record["initial." + name] = clone(weight);
  }

  std::mt19937_64 random(0);
  std::vector<double> losses;
  for (int64_t i = 0; i < settings.steps; ++i) {
    const example::TokenBatch batch = genome ? genome->sample(settings.batch, settings.length, random)
                                             : example::recall_batch(settings.batch, settings.length, random);
    const Tensor tokens = batch.tokens.to(default_device());
    const Tensor labels = batch.labels.to(default_device());
    Tensor loss;
    const double ms = time_ms([&] { loss = graph(tokens, labels); });
    losses.push_back(loss.item<double>());
    if (i == 0 || (i + 1) % ceil_div(settings.steps, 10) == 0) {
      fmt::print("step {:5}: loss {:.4f}, {:.2f} ms\n", i + 1, losses.back(), ms);
    }
    if (!settings.record.empty()) {
      record[fmt::format("tokens.{}", i)] = batch.tokens;
      record[fmt::format("labels.{}", i)] = batch.labels;
    }
  }
  fmt::print("the most memory in use was {}\n", format_bytes(memory_stats().peak));

  if (!settings.record.empty()) {
    record["losses"] = from_vector(losses);
    save_safetensors(settings.record, record);
  }
  return std::isfinite(losses.back());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return example::CommandLine("Trains a Hyena model to predict the next base of DNA, or to recall pairs.")
      .option("--fasta", settings.fasta, "A FASTA file; without one, the task is associative recall")
      .size("--batch", settings.batch, "Sequences in a step")
      .size("--length", settings.length, "Tokens in a sequence")
      .size("--steps", settings.steps, "Steps of AdamW")
      .size("--width", settings.model.width, "Channels")
      .size("--layers", settings.model.layers, "Layers")
      .option("--dtype", settings.model.dtype, "Of the activations: f32 or bf16")
      .option("--rate", settings.rate, "The learning rate")
      .bytes("--budget", settings.budget, "The most memory that a step may use")
      .flag("--plan", settings.plan_only, "Print the memory map, which needs no GPU, and stop")
      .option("--record", settings.record,
              "A safetensors file for the first weights, the batches and the losses")
      .run(argc, argv, [&] { return train(settings); });
}
