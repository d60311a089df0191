// Trains a Llama model within a budget. Nothing here recomputes or tiles: the planner does, if it must.

#include <snug/snug.h>

#include <cmath>

#include "common/command_line.h"
#include "common/corpus.h"
#include "common/training_log.h"
#include "models/model_config.h"
#include "models/training_step.h"

using namespace snug;
using namespace example;

namespace {

struct Options {
  std::string model = "tiny";
  std::string data;
  int64_t batch = 1;
  int64_t length = 128;
  int64_t steps = 10;
  int64_t budget = unlimited;
  std::string dtype = "best";
  optim::AdamWOptions optimizer{.rate = 3e-4};
  int64_t seed = 0;
  bool verify = false;
};

LlamaConfig read_config(const std::string& name) {
  const ModelConfig config = ModelConfig::find(name);
  if (const auto* llama = std::get_if<LlamaConfig>(&config.model)) return *llama;
  throw FormatError(name + ": it is GPT-2, which train_gpt2 trains");
}

DType best_dtype() { return default_device().is_cuda() && gpu_info(default_device()).sm >= 80 ? bf16 : f32; }

/// Without a file, one batch of random tokens, which the model learns by heart.
Tensor read_text(const Options& options, int64_t vocabulary) {
  if (options.data.empty())
    return randint(0, vocabulary, {checked_add(checked_mul(options.batch, options.length), 1)}, i32,
                   Device::cpu());
  Tensor tokens = read_tokens(options.data);
  if (const auto highest = max(tokens).item<int64_t>(); highest >= vocabulary) {
    throw IndexError(fmt::format("{}: it holds the id {}, and the model has {} tokens", options.data, highest,
                                 vocabulary));
  }
  return tokens;
}

/// The step as a function of rows of tokens, each of which is the target of the one before.
auto on_rows(const Llama& model, const Options& options) {
  return [step = TrainingStep(model, options.optimizer)](const Tensor& rows) {
    return step(slice(rows, 1, 0, -1), slice(rows, 1, 1, {}));
  };
}

bool train(const Options& options) {
  const LlamaConfig config = read_config(options.model);
  const DType dtype = options.dtype == "best" ? best_dtype() : parse_dtype(options.dtype);
  const PoolOptions limits{.budget = options.budget};
  seed(options.seed);
  Batches batches(read_text(options, config.vocabulary), options.batch, options.length, true);

  // On shapes alone first, as the weights themselves may be too much for the card.
  const Plan planned =
      plan(limits, on_rows(Llama::empty(config, dtype, Device::meta()), options), batches.spec());
  fmt::print("{}\n", planned);
  if (!planned.fits()) {
    throw OutOfMemory(fmt::format("it does not fit in {}: give --budget {}, or lower --batch or --seq",
                                  format_bytes(options.budget), planned.peak),
                      planned.peak, options.budget);
  }

  const auto step = on_rows(Llama::random(config, dtype), options);
  release_cached_memory();
  const auto graph = Pool(default_device(), limits).capture(step, batches.spec());
  if (options.verify) {
    const Verification check = verify(graph, batches.upload(0));
    fmt::print("{}\n", check);
    if (!check.ok()) return false;
  }

  TrainingLog log(options.steps, options.batch * options.length);
  for (int64_t done = 0; done < options.steps;) {
    const auto loss = graph(batches.upload(done++)).item<double>();
    log.report(done, loss);
    if (!std::isfinite(loss)) throw Error("the loss is not finite; try a lower --rate");
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return CommandLine("Trains a Llama model from random weights with AdamW, within a budget.")
      .option("model", options.model,
              "A Hugging Face config.json, its folder, or a preset: tiny, 1b, 8b or 30b")
      .option("--data", options.data, "A .npy file of token ids, or any other, whose bytes are the tokens")
      .size("--batch", options.batch, "Sequences in a step")
      .size("--seq", options.length, "Tokens in a sequence")
      .size("--steps", options.steps, "Updates")
      .bytes("--budget", options.budget,
             "The most memory that the weights, the optimiser and a step may take")
      .choice("--dtype", options.dtype, {"best", "bf16", "f32"}, "Of the weights, gradients and moments")
      .option("--rate", options.optimizer.rate, "The learning rate")
      .option("--seed", options.seed, "For the weights, and for the tokens if there is no --data")
      .flag("--verify", options.verify, "First check a step against the Eigen reference")
      .run(argc, argv, [&] { return train(options); });
}
