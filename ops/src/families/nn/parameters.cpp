#include <snug/nn.h>
#include <snug/views.h>

#include "nn/restore.h"
#include "pointwise/write.h"

namespace snug::nn {

Parameters::Parameters(const TensorMap& named) {
  for (const auto& [name, tensor] : named) add(name, tensor);
}

Tensor Parameters::add(const std::string& name, const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) {
    throw TypeError(
        fmt::format("the parameter '{}' is {}, and only floats can be learnt", name, tensor.dtype()));
  }
  pointwise::require_writable(tensor, fmt::format("the parameter '{}'", name));
  if (named_.contains(name)) throw Error(fmt::format("there is already a parameter '{}'", name));
  for (const auto& [other_name, other] : named_) {
    if (may_overlap(tensor, other)) {
      throw Error(
          fmt::format("the parameters '{}' and '{}' overlap, and would be updated twice", name, other_name));
    }
  }
  return named_[name] = tensor.set_name(name);
}

std::vector<Tensor> Parameters::tensors() const {
  std::vector<Tensor> list;
  list.reserve(named_.size());
  for (const auto& [name, tensor] : named_) list.push_back(tensor);
  return list;
}

int64_t Parameters::size() const {
  int64_t count = 0;
  for (const auto& [name, tensor] : named_) count += tensor.size();
  return count;
}

// Hugging Face's loaders refuse a file that does not say whose layouts it has.
void Parameters::save(const std::string& path) const { save_safetensors(path, named_, {{"format", "pt"}}); }

void Parameters::load(const std::string& path) const { restore(named_, path); }

}  // namespace snug::nn
