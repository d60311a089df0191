// Continues a prompt with a Hugging Face checkpoint of GPT-2 or of the Llama family.

#include <snug/snug.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "common/command_line.h"
#include "common/progress_bar.h"
#include "models/decoders.h"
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

/// Finds what is wrong with the checkpoint or the budget before any memory is taken.
void check_weights(const Options& options, const ModelConfig& config, const DecoderOptions& precision) {
  const std::vector<WeightSlot> slots = make_decoder(config, precision, Device::meta())->slots();
  load_weights(options.folder, slots);
  int64_t bytes = 0;
  for (const WeightSlot& slot : slots) bytes += slot.target.nbytes();
  if (const int64_t budget = options.generator.budget; bytes > budget) {
    throw OutOfMemory(
        fmt::format("the weights alone take {}, and the budget is {}{}", format_bytes(bytes),
                    format_bytes(budget), precision.quantized ? "" : "; try a narrower --dtype"),
        bytes, budget);
  }
}

void write(const std::string& text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Error("stdout cannot be written");
}

bool generate(const Options& options) {
  const Clock::time_point began = Clock::now();
  options.generator.sampling.check();
  if (std::error_code status; !std::filesystem::is_directory(options.folder, status))
    throw FormatError(options.folder + ": is not a folder. Download the model first, as with `hf download`");
  const ModelConfig config = ModelConfig::read(options.folder);
  const DecoderOptions weights = precision(options.dtype, config);
  check_weights(options, config, weights);
  const Tokenizer tokenizer = Tokenizer::load(std::filesystem::path(options.folder) / "tokenizer.json");
  const std::vector<int64_t> prompt = tokenizer.encode(options.prompt);

  set_memory_budget(options.generator.budget);
  const std::unique_ptr<Decoder> model = make_decoder(config, weights);
  const Generator generator(*model, prompt, options.generator);
  {
    ProgressBar bar("Loading");
    load_weights(options.folder, model->slots(), [&](int64_t done, int64_t total) { bar.show(done, total); });
  }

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
  return CommandLine("Streams a model's continuation of a prompt to stdout.")
      .option("folder", options.folder,
              "A Hugging Face folder: config.json, tokenizer.json and safetensors weights")
      .required()
      .option("--prompt", options.prompt, "The text to continue")
      .required()
      .size("--max-tokens", options.generator.max_tokens, "Stop after this many, if the text has not ended")
      .option("--temperature", sampling.temperature, "Divides the scores; 0 always takes the likeliest token")
      .option("--top-k", sampling.top_k, "Draw from this many of the likeliest tokens; 0 for all")
      .option("--top-p", sampling.top_p, "Draw from the likeliest tokens whose probabilities add up to this")
      .option("--seed", options.seed, "Of the draws")
      .choice("--dtype", options.dtype, {"auto", "f32", "bf16", "f16", "f64", "i8"},
              "auto is the checkpoint's on a GPU, and f32 on the CPU; i8 is auto with quantised matrices")
      .bytes("--budget", options.generator.budget, "The most memory for the weights, the cache and the steps")
      .run(argc, argv, [&] { return generate(options); });
}
