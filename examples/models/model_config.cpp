// Reads the config.json of each model.

#include "models/model_config.h"

#include <snug/json_text.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace example {

using namespace snug;
using nlohmann::json;
namespace fs = std::filesystem;

namespace {

constexpr int64_t most_layers = 10'000;

/// A config.json, in which a setting that is missing or null has its default. A key such as "a/b" names a
/// setting within another.
class Settings {
 public:
  explicit Settings(const std::string& path) : path_(path), root_(json::parse(read_json_text(path))) {
    if (!root_.is_object()) throw FormatError(path + ": is not a JSON object");
  }

  const json& at(const std::string& key) const {
    static const json missing;
    const json::json_pointer pointer("/" + key);
    return root_.contains(pointer) ? root_[pointer] : missing;
  }
  bool has(const std::string& key) const { return !at(key).is_null(); }
  /// Of two spellings, the one to read.
  std::string either(const std::string& preferred, const std::string& other) const {
    return has(preferred) || !has(other) ? preferred : other;
  }

  /// The first of `allowed` is the default.
  json one_of(const std::string& key, const json& allowed) const {
    if (!has(key)) return allowed[0];
    if (std::find(allowed.begin(), allowed.end(), at(key)) == allowed.end())
      refuse(key, "one of " + allowed.dump());
    return at(key);
  }

  void forbid(const std::string& key) const {
    if (has(key)) refuse(key, "it to be left out");
  }

  int64_t size(const std::string& key, int64_t otherwise, int64_t limit = INT32_MAX) const {
    if (!has(key)) return otherwise;
    if (!is_within(at(key), 1, limit)) refuse(key, fmt::format("an integer from 1 to {}", limit));
    return at(key);
  }

  /// One token, or a list of them.
  std::vector<int64_t> tokens(const std::string& key) const {
    std::vector<int64_t> ids;
    // A value that is no list iterates over itself, and a null over nothing.
    for (const json& id : at(key)) {
      if (at(key).is_object() || !is_within(id, 0, INT32_MAX)) refuse(key, "a token id, or a list of them");
      ids.push_back(id);
    }
    return ids;
  }

  /// Without `otherwise` it must be there.
  double positive(const std::string& key, std::optional<double> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    if (!at(key).is_number() || !std::isnormal(at(key).get<float>()) || at(key) < 0)
      refuse(key, "a positive number in the range of f32");
    return at(key);
  }

  [[noreturn]] void refuse(std::string key, const std::string& needed) const {
    const std::string value = !has(key) ? "not set" : at(key).dump();
    std::ranges::replace(key, '/', '.');
    throw FormatError(fmt::format("{}: {} is {:.80}, and this model needs {}", path_, key, value, needed));
  }

 private:
  static bool is_within(const json& value, int64_t least, int64_t most) {
    return value.is_number_unsigned() && value.get<int64_t>() >= least && value.get<int64_t>() <= most;
  }

  std::string path_;
  json root_;
};

Gpt2Config read_gpt2(const Settings& settings) {
  settings.one_of("model_type", {"gpt2"});
  settings.one_of("scale_attn_weights", {true});
  settings.one_of("scale_attn_by_inverse_layer_idx", {false});
  settings.one_of("add_cross_attention", {false});
  settings.one_of("pruned_heads", json::array({json::object()}));
  settings.forbid("quantization_config");

  // Four sizes have a second name, which transformers prefers.
  Gpt2Config config;
  const std::string heads = settings.either("num_attention_heads", "n_head");
  config.vocabulary = settings.size("vocab_size", config.vocabulary);
  config.positions =
      settings.size(settings.either("max_position_embeddings", "n_positions"), config.positions);
  config.width = settings.size(settings.either("hidden_size", "n_embd"), config.width);
  config.layers = settings.size(settings.either("num_hidden_layers", "n_layer"), config.layers, most_layers);
  config.heads = settings.size(heads, config.heads);
  config.hidden = settings.size("n_inner", 4 * config.width);
  config.epsilon = settings.positive("layer_norm_epsilon", config.epsilon);
  config.exact_gelu = settings.one_of("activation_function",
                                      {"gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu"}) == "gelu";
  config.tied = settings.one_of("tie_word_embeddings", {true, false});
  if (config.width % config.heads != 0) settings.refuse(heads, fmt::format("a divisor of {}", config.width));
  return config;
}

/// Up to version 4, transformers wrote `rope_theta` beside `rope_scaling`. Now both are in `rope_parameters`.
void read_rotary(const Settings& settings, LlamaConfig& config) {
  const std::string group = settings.either("rope_parameters", "rope_scaling");
  if (group != "rope_scaling") settings.forbid("rope_scaling");
  if (settings.has(group) && !settings.at(group).is_object()) settings.refuse(group, "an object");
  const auto key = [&](const char* name) { return group + "/" + name; };

  settings.one_of("rope_interleaved", {false});
  settings.one_of("partial_rotary_factor", {1});
  settings.one_of(key("partial_rotary_factor"), {1});
  config.rotary_base = settings.positive(settings.either(key("rope_theta"), "rope_theta"), 10'000);
  const std::string type = settings.either(key("rope_type"), key("type"));
  if (!settings.has(type) && settings.has(key("factor"))) settings.refuse(type, "it, to apply a factor");
  if (settings.one_of(type, {"default", "llama3"}) == "default") return;

  const RotaryScaling scaling = {settings.positive(key("factor")), settings.positive(key("low_freq_factor")),
                                 settings.positive(key("high_freq_factor")),
                                 settings.size(key("original_max_position_embeddings"), config.positions)};
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor)
    settings.refuse(key("high_freq_factor"), "more than low_freq_factor");
  config.rotary_scaling = scaling;
}

LlamaConfig read_llama(const Settings& settings) {
  settings.one_of("model_type", {"llama"});
  settings.one_of("hidden_act", {"silu", "swish"});
  settings.forbid("sliding_window");
  settings.forbid("quantization_config");

  LlamaConfig config;
  config.vocabulary = settings.size("vocab_size", 32'000);
  config.positions = settings.size("max_position_embeddings", 2048);
  config.width = settings.size("hidden_size", 4096);
  config.layers = settings.size("num_hidden_layers", 32, most_layers);
  config.heads = settings.size("num_attention_heads", 32);
  config.key_heads = settings.size("num_key_value_heads", config.heads);
  config.head_size = settings.size("head_dim", config.width / config.heads);
  config.hidden = settings.size("intermediate_size", 11'008);
  config.epsilon = settings.positive("rms_norm_eps", 1e-6);
  config.tied = settings.one_of("tie_word_embeddings", {false, true});
  config.attention_bias = settings.one_of("attention_bias", {false, true});
  config.mlp_bias = settings.one_of("mlp_bias", {false, true});
  read_rotary(settings, config);

  if (!settings.has("head_dim") && config.width % (2 * config.heads) != 0)
    settings.refuse("num_attention_heads",
                    fmt::format("heads of an even size in a hidden_size of {}", config.width));
  if (config.head_size % 2 != 0) settings.refuse("head_dim", "an even number");
  if (config.heads % config.key_heads != 0)
    settings.refuse("num_key_value_heads", fmt::format("a divisor of its {} heads", config.heads));
  return config;
}

std::optional<DType> read_dtype(const Settings& settings) {
  const json name = settings.one_of(settings.either("dtype", "torch_dtype"),
                                    {"auto", "bfloat16", "float16", "float32", "float64"});
  if (name == "auto") return {};
  return name == "bfloat16" ? bf16 : name == "float16" ? f16 : name == "float32" ? f32 : f64;
}

}  // namespace

Gpt2Config Gpt2Config::read(const std::string& path) { return read_gpt2(Settings(path)); }

LlamaConfig LlamaConfig::read(const std::string& path) { return read_llama(Settings(path)); }

ModelConfig ModelConfig::read(const std::string& path) {
  std::error_code status;
  const Settings settings(fs::is_directory(path, status) ? (fs::path(path) / "config.json").string() : path);
  const json& type = settings.at("model_type");
  if (type != "gpt2" && type != "llama") settings.refuse("model_type", R"("gpt2" or "llama")");

  ModelConfig config{.dtype = read_dtype(settings), .end_tokens = settings.tokens("eos_token_id")};
  // Chat models list their further ends there.
  if (const fs::path more = fs::path(path) / "generation_config.json"; fs::exists(more, status)) {
    if (const Settings generation(more); generation.has("eos_token_id"))
      config.end_tokens = generation.tokens("eos_token_id");
  }
  if (type == "gpt2") {
    config.model = read_gpt2(settings);
  } else {
    config.model = read_llama(settings);
  }
  return config;
}

ModelConfig ModelConfig::find(const std::string& path_or_preset) {
  std::error_code status;
  if (fs::exists(path_or_preset, status)) return read(path_or_preset);
  if (const auto preset = LlamaConfig::preset(path_or_preset)) return {.model = *preset, .dtype = bf16};
  throw FormatError(path_or_preset + ": there is no such file, and the presets are tiny, 1b, 8b and 30b");
}

}  // namespace example
