#include "nn/restore.h"

#include "io/file.h"

namespace snug::nn {

void require_same_tensors(const std::map<std::string, Spec>& stored, const TensorMap& tensors,
                          const std::string& path) {
  for (const auto& [name, tensor] : tensors) {
    const auto found = stored.find(name);
    if (found == stored.end()) io::throw_format_error(path, fmt::format("it lacks '{}'", name));
    const Spec& spec = found->second;
    const bool converts =
        spec.dtype == tensor.dtype() || (is_floating(spec.dtype) && is_floating(tensor.dtype()));
    if (!converts || spec.shape != tensor.shape())
      io::throw_format_error(path, fmt::format("'{}' is {}, where {} is needed", name, spec, tensor.spec()));
  }
  for (const auto& [name, spec] : stored) {
    if (!tensors.contains(name))
      io::throw_format_error(path, "there is no use for its " + io::in_quotes(name));
  }
}

void restore(const TensorMap& tensors, const std::string& path, const LoadOptions& options) {
  // Through the host: a GPU may have no room for a second copy, and a read that fails must leave no mixture.
  const TensorMap stored = load_safetensors(path, Device::cpu(), options);
  std::map<std::string, Spec> specs;
  for (const auto& [name, values] : stored) specs[name] = values.spec();
  require_same_tensors(specs, tensors, path);
  for (const auto& [name, tensor] : tensors) tensor.assign(stored.at(name));
}

}  // namespace snug::nn
