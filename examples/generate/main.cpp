// Continues a prompt with a Hugging Face checkpoint of GPT-2 or of the Llama family.

#include <snug/snug.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "common/command_line.h"
#include "common/progress_bar.h"
#include "models/decoders.h"
#include "models/generation_config.h"
#include "models/generator.h"
#include "models/load_weights.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

using namespace snug;
using namespace example;

namespace {

using Clock = std::chrono::steady_clock;

struct Options {
  std::string folder;
  std::string prompt;
  GeneratorOptions generator;
  int64_t seed = 0;
  std::string dtype = "auto";
};

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

DecoderOptions precision(const std::string& name, const ModelConfig& config) {
  if (name != "auto" && name != "i8") return {.dtype = parse_dtype(name)};
  // The CPU gains nothing from 16 bits.
  return {.dtype = default_device().is_cuda() ? config.dtype.value_or(f32) : f32, .quantized = name == "i8"};
}

/// `model` is on the meta device.
void check_budget(const Decoder& model, const std::vector<int64_t>& prompt, const GeneratorOptions& options) {
  int64_t weights = 0;
  int64_t cache = 0;
  for (const WeightSlot& slot : model.slots()) weights += slot.target.nbytes();
  const Cache outline = model.make_cache(1, Generator::cache_capacity(model, prompt, options));
  for (const auto& [keys, values] : outline.layers)
    cache = checked_add(cache, checked_add(keys.nbytes(), values.nbytes()));
  if (cache <= options.budget - weights) return;
  throw OutOfMemory(
      fmt::format("the weights take {} and the cache {}, and the budget is {}. They shrink with --dtype{}",
                  format_bytes(weights), format_bytes(cache), format_bytes(options.budget),
                  weights < options.budget ? " and --max-tokens" : ""),
      checked_add(weights, cache), options.budget);
}

std::unique_ptr<Decoder> load(const std::string& checkpoint, const ModelConfig& config,
                              const DecoderOptions& options) {
  std::unique_ptr<Decoder> model = make_decoder(config, options);
  ProgressBar bar("Loading");
  load_weights(checkpoint, model->slots(), [&](int64_t done, int64_t total) { bar.show(done, total); });
  return model;
}

void write(const std::string& text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Error("stdout cannot be written");
}

bool generate(Options options, const GivenOptions& given) {
  const Clock::time_point began = Clock::now();
  options.generator.sampling.check();
  if (std::error_code status; !std::filesystem::is_directory(options.folder, status))
    throw FormatError(options.folder + ": is not a folder. Download the model first, as with `hf download`");
  ModelConfig config = ModelConfig::read(options.folder);
  const std::string checkpoint = find_checkpoint(options.folder);
  std::visit([&](auto& model) { model.tied = model.tied && !has_own_head(checkpoint); }, config.model);
  const DecoderOptions weights = precision(options.dtype, config);

  // What is wrong with the files, the prompt or the budget is found before any memory is taken.
  const std::unique_ptr<Decoder> outline = make_decoder(config, weights, Device::meta());
  load_weights(checkpoint, outline->slots());
  const Tokenizer tokenizer = Tokenizer::load_folder(options.folder);
  const std::vector<int64_t> prompt = tokenizer.encode(options.prompt);
  options.generator = with_generation_config(options.folder, options.generator, given, std::ssize(prompt));
  check_budget(*outline, prompt, options.generator);

  set_memory_budget(options.generator.budget);
  const std::unique_ptr<Decoder> model = load(checkpoint, config, weights);
  const Generator generator(*model, prompt, options.generator);

  seed(options.seed);
  synchronize();
  const Clock::time_point ready = Clock::now();
  std::vector<Clock::time_point> arrivals;
  Utf8Stream text;
  bool has_ended = false;
  generator.run([&](int64_t token) {
    arrivals.push_back(Clock::now());
    has_ended = std::ranges::count(config.end_tokens, token) > 0;
    if (!has_ended) write(text.push(tokenizer.bytes_of(token)));
    return !has_ended;
  });
  write(text.finish() + "\n");

  if (!has_ended && generator.most_tokens() < options.generator.max_tokens)
    fmt::print(stderr, "Stopped at the model's limit of {} positions\n", model->most_positions());
  // The first token comes with the prompt, so it counts for the rate only if it is alone.
  const int64_t count = std::ssize(arrivals);
  const double rate = count > 1 ? static_cast<double>(count - 1) / seconds(arrivals.back() - arrivals[0])
                                : 1 / seconds(arrivals[0] - ready);
  fmt::print(stderr,
             "Ready in {:.2f} s; {} tokens of prompt in {:.1f} ms; {} new tokens at {:.1f} tokens/s\n",
             seconds(ready - began), prompt.size(), 1000 * seconds(arrivals[0] - ready), count, rate);
  fmt::print(stderr, "Peak memory {}: weights and cache {}, arena {}\n", format_bytes(memory_stats().peak),
             format_bytes(generator.memory().state), format_bytes(generator.memory().arena));
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  SamplingOptions& sampling = options.generator.sampling;
  CommandLine flags(
      "Streams a model's continuation of a prompt to stdout. A flag that is left out has the value in the "
      "folder's generation_config.json, if there is one.");
  return flags
      .option("folder", options.folder,
              "A Hugging Face folder: config.json, tokenizer.json and safetensors weights")
      .required()
      .option("--prompt", options.prompt, "The text to continue")
      .required()
      .size("--max-tokens", options.generator.max_tokens, "Stop after this many, if the text has not ended")
      .option("--temperature", sampling.temperature, "Divides the scores; 0 always takes the likeliest token")
      .option("--top-k", sampling.top_k, "Draw from this many of the likeliest tokens; 0 for all")
      .option("--top-p", sampling.top_p, "Draw from the likeliest tokens whose probabilities add up to this")
      .option("--repetition-penalty", options.generator.repetition_penalty,
              "Above 1, tokens that the text has become less likely")
      .option("--seed", options.seed, "Of the draws")
      .choice("--dtype", options.dtype, {"auto", "f32", "bf16", "f16", "f64", "i8"},
              "auto is the checkpoint's on a GPU, and f32 on the CPU; i8 is auto with quantised matrices")
      .bytes("--budget", options.generator.budget, "The most memory for the weights, the cache and the steps")
      .run(argc, argv, [&] {
        return generate(options, {.max_tokens = flags.was_given("--max-tokens"),
                                  .temperature = flags.was_given("--temperature"),
                                  .top_k = flags.was_given("--top-k"),
                                  .top_p = flags.was_given("--top-p"),
                                  .repetition_penalty = flags.was_given("--repetition-penalty")});
      });
}
