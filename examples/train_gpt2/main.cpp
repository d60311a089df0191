// Trains GPT-2, from scratch or from a Hugging Face folder.

#include <snug/snug.h>

#include <cmath>
#include <filesystem>

#include "common/command_line.h"
#include "common/output_folder.h"
#include "common/training_log.h"
#include "train_gpt2/trainer.h"

using namespace snug;
using namespace example;
namespace fs = std::filesystem;

namespace {

struct Options {
  std::string data;
  std::string out;
  std::string from;
  Gpt2Config config{.vocabulary = 0};
  Recipe recipe;
  int64_t batch = 16;
  int64_t length = 1024;
  std::string dtype = "best";
  double held_out = 0.05;
  int64_t validation_batches = 20;
  int64_t recomputed_layers = 0;
  int64_t log_every = 10;
  int64_t save_every = 250;
  int64_t stop_after = INT64_MAX;
  int64_t seed = 0;
  int64_t budget = unlimited;
  bool in_order = false;
  bool resume = false;
  bool deterministic = false;
};

/// The fastest that the device has.
DType best_product_dtype() {
  if (!default_device().is_cuda()) return f32;
  return gpu_info(default_device()).sm >= 80 ? bf16 : f16;
}

Gpt2 make_model(const Options& options, const Tensor& tokens) {
  Gpt2Config config = options.config;
  config.positions = options.length;
  config.hidden = checked_mul(4, config.width);
  if (config.vocabulary == 0)
    config.vocabulary = tokens.dtype() == u8 ? 256 : checked_add(max(tokens).item<int64_t>(), 1);

  Gpt2 model = options.from.empty() ? Gpt2::random(config) : Gpt2::load(options.from);
  require_in_vocabulary(tokens, model.config.vocabulary, options.data);
  model.pad_vocabulary();
  model.product_dtype = options.dtype == "best" ? best_product_dtype() : parse_dtype(options.dtype);
  model.recomputed_layers = options.recomputed_layers;
  return model;
}

/// Makes the output folder now, so that a bad path fails before the training and not after it.
std::string checkpoint_path(const Options& options) {
  make_output_folder(options.out);
  const fs::path path = fs::path(options.out) / "checkpoint.safetensors";
  if (!options.resume && fs::exists(path)) {
    throw Error(fmt::format("{} holds a run already: give --resume, or another --out", options.out));
  }
  return path;
}

void copy_tokenizer(const fs::path& from, const fs::path& to) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"}) {
    if (fs::exists(from / name) && !fs::exists(to / name)) fs::copy_file(from / name, to / name);
  }
}

bool train(const Options& options) {
  if (!(options.held_out >= 0 && options.held_out < 1))
    throw Error("--held-out must be at least 0 and less than 1");
  set_deterministic(options.deterministic);
  seed(options.seed);
  const std::string checkpoint = checkpoint_path(options);

  const Tensor tokens = read_tokens(options.data);
  const int64_t share = std::llround(options.held_out * static_cast<double>(tokens.size()));
  const int64_t held_out = options.held_out == 0 ? 0 : std::max(share, checked_add(options.length, 1));
  const int64_t split = tokens.size() - held_out;
  if (split <= options.length) {
    throw Error(fmt::format("{}: its {} tokens, less {} held out, do not fill a row; lower --length",
                            options.data, tokens.size(), held_out));
  }
  Batches training(slice(tokens, 0, 0, split), options.batch, options.length, !options.in_order);
  std::optional<Batches> validation;
  if (held_out > 0) validation.emplace(slice(tokens, 0, split, {}), options.batch, options.length, false);

  const Gpt2 model = make_model(options, tokens);
  Recipe recipe = options.recipe;
  recipe.schedule.floor = recipe.schedule.peak / 10;
  const Trainer trainer(model, recipe, training.spec(), options.budget);
  int64_t done = options.resume ? trainer.resume(checkpoint) : 0;
  const int64_t last = std::min(recipe.schedule.total, options.stop_after);
  fmt::print("{} tokens to train on, {} held out; products in {}; {} steps done\n", split, held_out,
             *model.product_dtype, done);

  TrainingLog progress(recipe.schedule.total, options.batch * options.length * recipe.accumulate, done);
  while (done < last) {
    const Tensor loss = trainer.step(training, done++);
    const bool saves = done % options.save_every == 0 || done == last;
    // Reading the loss waits for the device. Between those waits the host runs ahead with the next batches.
    if (!saves && done % options.log_every != 0) continue;
    const auto value = loss.item<double>();
    progress.report(done, value);
    if (!std::isfinite(value))
      throw Error("the loss is not finite, so this step is not saved; try a lower --rate");
    if (!saves) continue;

    if (validation) {
      fmt::print("validation loss {:.6f}\n",
                 trainer.validate(*validation, std::min(options.validation_batches, validation->count())));
    }
    trainer.save(checkpoint, done);
    progress.restart();
  }

  model.save(options.out);
  if (!options.from.empty()) copy_tokenizer(options.from, options.out);
  fmt::print("The model is in {}\n", options.out);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return CommandLine("Trains GPT-2, and writes a folder that transformers can load.")
      .option("data", options.data, "A .npy file of token ids, or any other file, whose bytes are the tokens")
      .required()
      .option("--out", options.out, "The folder for the checkpoint and the model")
      .required()
      .option("--from", options.from,
              "Fine-tune this Hugging Face folder, whose config overrides the next four")
      .size("--layers", options.config.layers, "Of a new model")
      .size("--heads", options.config.heads, "Of a new model")
      .size("--width", options.config.width, "Of a new model")
      .size("--vocabulary", options.config.vocabulary, "Of a new model; by default, what the data needs")
      .size("--steps", options.recipe.schedule.total, "Updates in the whole run")
      .size("--batch", options.batch, "Rows in a batch")
      .size("--length", options.length, "Tokens in a row")
      .size("--accumulate", options.recipe.accumulate, "Batches in a step")
      .option("--rate", options.recipe.schedule.peak, "The peak learning rate, which falls to a tenth")
      .option("--warmup", options.recipe.schedule.warmup, "Steps in which the rate rises to its peak")
      .option("--weight-decay", options.recipe.weight_decay, "On matrices only")
      .option("--clip", options.recipe.max_norm, "The largest norm of the gradients, or 0 for no limit")
      .choice("--dtype", options.dtype, {"best", "bf16", "f16", "f32"}, "Of the products; weights stay f32")
      .option("--held-out", options.held_out,
              "The share of the data, at its end, that is kept for validation")
      .size("--validation-batches", options.validation_batches, "The most that one validation reads")
      .option("--recompute", options.recomputed_layers, "Layers whose GELU is computed again, to save memory")
      .size("--log-every", options.log_every, "Steps between progress lines")
      .size("--save-every", options.save_every, "Steps between validations and checkpoints")
      .size("--stop-after", options.stop_after, "Save and stop at this step, to resume later")
      .flag("--resume", options.resume, "Go on from the checkpoint in --out; give the same flags as before")
      .flag("--deterministic", options.deterministic, "The same bits in every run, resumed or not")
      .flag("--in-order", options.in_order, "Read the data from start to end instead of shuffling its rows")
      .option("--seed", options.seed, "For a new model's weights")
      .bytes("--budget", options.budget,
             "The most memory that the weights, the optimiser and a step may take")
      .run(argc, argv, [&] { return train(options); });
}
