// Reads and writes GPT-2 as a Hugging Face folder.

#include <snug/views.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "models/gpt2.h"

namespace example {

using namespace snug;
using nlohmann::json;

namespace {

/// A config.json, in which a setting that is missing or null has its default.
class Settings {
 public:
  explicit Settings(const std::string& path) : path_(path) {
    std::ifstream file(path);
    if (!file || !std::filesystem::is_regular_file(path)) throw FormatError(path + ": cannot be read");
    try {
      root_ = json::parse(file);
    } catch (const json::exception& error) {
      throw FormatError(fmt::format("{}: is not JSON in UTF-8: {}", path, error.what()));
    }
    if (!root_.is_object()) throw FormatError(path + ": is not a JSON object");
  }

  /// The first of `allowed` is the default.
  json one_of(const char* key, const json& allowed) const {
    if (!has(key)) return allowed[0];
    if (std::find(allowed.begin(), allowed.end(), root_[key]) == allowed.end()) {
      refuse(key, "one of " + allowed.dump());
    }
    return root_[key];
  }

  int64_t size(const char* key, int64_t otherwise, int64_t limit = INT32_MAX) const {
    if (!has(key)) return otherwise;
    const json& value = root_[key];
    if (!value.is_number_unsigned() || value.get<int64_t>() < 1 || value.get<int64_t>() > limit) {
      refuse(key, fmt::format("an integer from 1 to {}", limit));
    }
    return value;
  }

  double positive(const char* key, double otherwise) const {
    if (!has(key)) return otherwise;
    if (!root_[key].is_number() || root_[key].get<double>() <= 0) refuse(key, "a positive number");
    return root_[key];
  }

  [[noreturn]] void refuse(const char* key, const std::string& needed) const {
    const std::string value = !has(key) ? "not set" : root_[key].is_structured() ? "set" : root_[key].dump();
    throw FormatError(fmt::format("{}: {} is {}, and this model needs {}", path_, key, value, needed));
  }

 private:
  bool has(const char* key) const { return root_.contains(key) && !root_[key].is_null(); }

  std::string path_;
  json root_;
};

std::string without_prefix(const std::string& name) {
  constexpr std::string_view prefix = "transformer.";
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

}  // namespace

Gpt2Config Gpt2Config::read(const std::string& path) {
  const Settings settings(path);
  settings.one_of("model_type", {"gpt2"});
  settings.one_of("scale_attn_weights", {true});
  settings.one_of("scale_attn_by_inverse_layer_idx", {false});
  settings.one_of("add_cross_attention", {false});
  settings.one_of("pruned_heads", json::array({json::object()}));
  settings.one_of("quantization_config", json::array({nullptr}));

  // Four sizes have a second name, which transformers prefers.
  Gpt2Config config;
  constexpr int64_t most_layers = 10'000;
  config.vocabulary = settings.size("vocab_size", config.vocabulary);
  config.positions = settings.size("max_position_embeddings", settings.size("n_positions", config.positions));
  config.width = settings.size("hidden_size", settings.size("n_embd", config.width));
  config.layers =
      settings.size("num_hidden_layers", settings.size("n_layer", config.layers, most_layers), most_layers);
  config.heads = settings.size("num_attention_heads", settings.size("n_head", config.heads));
  config.hidden = settings.size("n_inner", 4 * config.width);
  config.epsilon = settings.positive("layer_norm_epsilon", config.epsilon);
  config.exact_gelu = settings.one_of("activation_function",
                                      {"gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu"}) == "gelu";
  config.tied = settings.one_of("tie_word_embeddings", {true, false});
  if (config.width % config.heads != 0)
    settings.refuse("n_head", fmt::format("a divisor of {}", config.width));
  return config;
}

void Gpt2Config::write(const std::string& path) const {
  // The last token ends a text, as in the published models. This model has no dropout.
  const json root = {{"model_type", "gpt2"},
                     {"architectures", {"GPT2LMHeadModel"}},
                     {"vocab_size", vocabulary},
                     {"n_positions", positions},
                     {"n_embd", width},
                     {"n_layer", layers},
                     {"n_head", heads},
                     {"n_inner", hidden},
                     {"layer_norm_epsilon", epsilon},
                     {"activation_function", exact_gelu ? "gelu" : "gelu_new"},
                     {"tie_word_embeddings", tied},
                     {"bos_token_id", vocabulary - 1},
                     {"eos_token_id", vocabulary - 1},
                     {"attn_pdrop", 0.0},
                     {"embd_pdrop", 0.0},
                     {"resid_pdrop", 0.0}};
  // Renamed into place, so that a failure leaves the old file whole.
  const std::string partial = path + ".partial";
  std::ofstream file(partial);
  file << root.dump(2) << '\n';
  file.close();
  if (!file || std::rename(partial.c_str(), path.c_str()) != 0) {
    std::remove(partial.c_str());
    throw FormatError(path + ": cannot be written");
  }
}

std::map<std::string, Shape> Gpt2::weight_shapes(const Gpt2Config& config) {
  const int64_t width = config.width;
  std::map<std::string, Shape> shapes = {{"wte.weight", {config.vocabulary, width}},
                                         {"wpe.weight", {config.positions, width}}};
  const auto add_layer = [&](const std::string& name, const Shape& weight) {
    shapes[name + ".weight"] = weight;
    shapes[name + ".bias"] = {weight.back()};
  };
  for (int64_t i = 0; i < config.layers; ++i) {
    const std::string block = fmt::format("h.{}.", i);
    add_layer(block + "ln_1", {width});
    add_layer(block + "attn.c_attn", {width, 3 * width});
    add_layer(block + "attn.c_proj", {width, width});
    add_layer(block + "ln_2", {width});
    add_layer(block + "mlp.c_fc", {width, config.hidden});
    add_layer(block + "mlp.c_proj", {config.hidden, width});
  }
  add_layer("ln_f", {width});
  if (!config.tied) shapes["lm_head.weight"] = {config.vocabulary, width};
  return shapes;
}

Gpt2 Gpt2::load(const std::string& folder, DType dtype) {
  Gpt2 model{Gpt2Config::read(std::filesystem::path(folder) / "config.json")};
  // Older checkpoints also hold each layer's causal mask, and a second copy of a tied weight.
  const auto is_weight = [&](const std::string& name) {
    return !name.ends_with(".attn.bias") && !name.ends_with(".attn.masked_bias") &&
           !(model.config.tied && name == "lm_head.weight");
  };
  std::map<std::string, Shape> missing = weight_shapes(model.config);
  for (const auto& [stored_name, tensor] : load_safetensors(folder, default_device(), {dtype, is_weight})) {
    const auto expected = missing.extract(without_prefix(stored_name));
    if (!expected) throw FormatError(fmt::format("{}: its config has no use for '{}'", folder, stored_name));
    if (tensor.shape() != expected.mapped() || tensor.dtype() != dtype) {
      throw FormatError(fmt::format("{}: '{}' is {}, and its config needs floats of shape {}", folder,
                                    stored_name, tensor.spec(), format_shape(expected.mapped())));
    }
    model.weights[expected.key()] = tensor;
  }
  if (!missing.empty()) throw FormatError(fmt::format("{}: it lacks '{}'", folder, missing.begin()->first));
  return model;
}

void Gpt2::save(const std::string& folder) const {
  TensorMap stored;
  for (const auto& [name, shape] : weight_shapes(config)) {
    stored[name == "lm_head.weight" ? name : "transformer." + name] = slice(weights.at(name), 0, 0, shape[0]);
  }
  std::filesystem::create_directories(folder);
  save_safetensors(std::filesystem::path(folder) / "model.safetensors", stored, {{"format", "pt"}});
  config.write(std::filesystem::path(folder) / "config.json");
}

}  // namespace example
