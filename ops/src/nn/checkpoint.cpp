#include <snug/optim.h>
#include <snug/random.h>

#include "io/file.h"
#include "nn/restore.h"

namespace snug::optim {
namespace {

constexpr const char* version_key = "snug.checkpoint_version";
constexpr const char* version = "1";

TensorMap contents(const Optimizer& optimizer, const TensorMap& extra) {
  TensorMap all = {{"generator", generator_state(optimizer.steps().device())}};
  const auto add = [&](const std::string& prefix, const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) all[prefix + name] = tensor;
  };
  add("model.", optimizer.parameters().named());
  add("optimizer.", optimizer.state());
  add("extra.", extra);
  return all;
}

}  // namespace

void save_checkpoint(const std::string& path, const Optimizer& optimizer, const TensorMap& extra,
                     const Metadata& metadata) {
  Metadata versioned = metadata;
  versioned[version_key] = std::string(version);
  save_safetensors(path, contents(optimizer, extra), versioned);
}

Metadata load_checkpoint(const std::string& path, const Optimizer& optimizer, const TensorMap& extra) {
  Metadata metadata = load_safetensors_metadata(path);
  const auto stored = metadata.extract(version_key);
  if (!stored)
    io::throw_format_error(path, "it is not a training checkpoint; Parameters::load reads weights alone");
  if (stored.mapped() != version) {
    io::throw_format_error(
        path, fmt::format("it is a checkpoint of format version {}, and this snug reads version {}",
                          io::in_quotes(stored.mapped()), version));
  }
  nn::restore(contents(optimizer, extra), path);
  return metadata;
}

}  // namespace snug::optim
