#include <snug/random.h>

#include "io/file.h"
#include "nn/checkpoint_format.h"
#include "nn/restore.h"

namespace snug::optim {

TensorMap checkpoint_contents(const Optimizer& optimizer, const TensorMap& extra) {
  TensorMap all = {{generator_name, generator_state(optimizer.steps().device())}};
  const auto add = [&](const std::string& prefix, const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) all[prefix + name] = tensor;
  };
  add("model.", optimizer.parameters().state_dict());
  add("optimizer.", optimizer.state());
  add("extra.", extra);
  return all;
}

std::string take_version(Metadata& metadata, const std::string& path) {
  const auto stored = metadata.extract(version_key);
  if (!stored)
    io::throw_format_error(path, "it is not a training checkpoint; Parameters::load reads weights alone");
  if (stored.mapped() != whole_version && stored.mapped() != sharded_version) {
    io::throw_format_error(
        path, fmt::format("it is a checkpoint of format version {}, and this snug reads version {}",
                          io::in_quotes(stored.mapped()), whole_version));
  }
  return stored.mapped();
}

void save_checkpoint(const std::string& path, const Optimizer& optimizer, const TensorMap& extra,
                     const Metadata& metadata) {
  Metadata versioned = metadata;
  versioned[version_key] = std::string(whole_version);
  save_safetensors(path, checkpoint_contents(optimizer, extra), versioned);
}

Metadata load_checkpoint(const std::string& path, const Optimizer& optimizer, const TensorMap& extra) {
  Metadata metadata = load_safetensors_metadata(path);
  if (take_version(metadata, path) == sharded_version)
    io::throw_format_error(path,
                           "it is a sharded checkpoint; Sharding::load_checkpoint reads it, on one rank too");
  nn::restore(checkpoint_contents(optimizer, extra), path);
  return metadata;
}

}  // namespace snug::optim
