// Reads and writes GPT-2 as a Hugging Face folder.

#include <snug/views.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "models/gpt2.h"
#include "models/load_weights.h"

namespace example {

using namespace snug;
using nlohmann::json;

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
  if (!is_floating(dtype)) throw TypeError(fmt::format("GPT-2's weights are floats, not {}", dtype));
  Gpt2 model{Gpt2Config::read(std::filesystem::path(folder) / "config.json")};
  // First with no memory, so that a wrong config is not taken for a model that is too large.
  for (const Device device : {Device::meta(), default_device()}) {
    std::vector<WeightSlot> slots;
    for (const auto& [name, shape] : weight_shapes(model.config))
      slots.push_back({name, model.weights[name] = empty(shape, dtype, device).set_name(name)});
    load_weights(folder, slots);
  }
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
