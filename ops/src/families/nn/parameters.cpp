#include <snug/nn.h>
#include <snug/safetensors_reader.h>
#include <snug/views.h>

#include <set>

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
  require_new(name, tensor);
  return named_[name] = tensor.set_name(name);
}

Tensor Parameters::add_buffer(const std::string& name, const Tensor& tensor) {
  require_new(name, tensor);
  return buffers_[name] = tensor.set_name(name);
}

void Parameters::require_new(const std::string& name, const Tensor& tensor) const {
  pointwise::require_writable(tensor, fmt::format("the parameter '{}'", name));
  for (const auto& [kind, others] : {std::pair{"parameter", &named_}, std::pair{"buffer", &buffers_}}) {
    if (others->contains(name)) throw Error(fmt::format("there is already a {} '{}'", kind, name));
    for (const auto& [other_name, other] : *others) {
      if (may_overlap(tensor, other)) {
        throw Error(fmt::format("the parameters '{}' and '{}' overlap, and would be updated twice", name,
                                other_name));
      }
    }
  }
}

TensorMap Parameters::state_dict() const {
  TensorMap all = named_;
  all.insert(buffers_.begin(), buffers_.end());
  return all;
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
void Parameters::save(const std::string& path) const {
  save_safetensors(path, state_dict(), {{"format", "pt"}});
}

void Parameters::load(const std::string& path) const { restore(state_dict(), path); }

LoadReport Parameters::load_partial(const std::string& path, const PartialLoadOptions& options) const {
  const SafetensorsReader reader(path);
  std::set<std::string> unused;
  for (const StoredTensor& stored : reader.tensors()) unused.insert(stored.name);

  LoadReport report;
  TensorMap wanted;
  for (const auto& [name, tensor] : state_dict()) {
    if ((!options.filter || options.filter(name)) && unused.erase(options.prefix + name) > 0) {
      wanted[options.prefix + name] = tensor;
    } else {
      report.missing.push_back(name);
    }
  }
  restore(wanted, path, {.filter = [&](const std::string& name) { return wanted.contains(name); }});
  report.unexpected.assign(unused.begin(), unused.end());
  return report;
}

}  // namespace snug::nn
