#include "nn/restore.h"

#include "io/file.h"

namespace snug::nn {

void restore(const TensorMap& tensors, const std::string& path) {
  // Through the host: a GPU may have no room for a second copy, and a read that fails must leave no mixture.
  const TensorMap stored = load_safetensors(path, Device::cpu());
  for (const auto& [name, tensor] : tensors) {
    const auto found = stored.find(name);
    if (found == stored.end()) io::throw_format_error(path, fmt::format("it lacks '{}'", name));
    const Tensor& values = found->second;
    const bool converts =
        values.dtype() == tensor.dtype() || (is_floating(values.dtype()) && is_floating(tensor.dtype()));
    if (!converts || values.shape() != tensor.shape()) {
      io::throw_format_error(
          path, fmt::format("'{}' is {}, where {} is needed", name, values.spec(), tensor.spec()));
    }
  }
  for (const auto& [name, values] : stored) {
    if (!tensors.contains(name))
      io::throw_format_error(path, "there is no use for its " + io::in_quotes(name));
  }
  for (const auto& [name, tensor] : tensors) tensor.assign(stored.at(name));
}

}  // namespace snug::nn
