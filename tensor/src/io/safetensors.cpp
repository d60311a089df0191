// Loads and saves whole checkpoints.

#include <snug/io.h>
#include <snug/safetensors_reader.h>

#include <algorithm>

#include "io/safetensors_format.h"
#include "io/streaming.h"

namespace snug {

using io::in_quotes;

TensorMap load_safetensors(const std::string& path, Device device, const LoadOptions& options,
                           CallSite /*site*/) {
  const io::Untraced untraced("load_safetensors");
  if (options.float_dtype && !is_floating(*options.float_dtype)) {
    throw TypeError(fmt::format("load_safetensors: float_dtype is {}", *options.float_dtype));
  }

  // Everything is checked before the first byte of a tensor is read.
  SafetensorsReader reader(path);
  std::vector<const StoredTensor*> wanted;
  for (const StoredTensor& stored : reader.tensors()) {
    if (options.filter && !options.filter(stored.name)) continue;
    if (!stored.dtype) {
      io::throw_format_error(
          stored.file,
          fmt::format("snug lacks the dtype {} of tensor {}. LoadOptions::filter can leave it out",
                      in_quotes(stored.dtype_name), in_quotes(stored.name)));
    }
    wanted.push_back(&stored);
  }

  TensorMap tensors;
  for (const StoredTensor* stored : wanted) {
    const DType dtype =
        is_floating(*stored->dtype) && options.float_dtype ? *options.float_dtype : *stored->dtype;
    tensors[stored->name] = empty(stored->shape, dtype, device).set_name(stored->name);
    reader.read(stored->name, tensors[stored->name]);
  }
  return tensors;
}

Metadata load_safetensors_metadata(const std::string& path) { return SafetensorsReader(path).metadata(); }

void save_safetensors(const std::string& path, const TensorMap& tensors, const Metadata& metadata,
                      CallSite /*site*/) {
  const io::Untraced untraced("save_safetensors");
  for (const auto& [name, tensor] : tensors) {
    const std::string action = fmt::format("saving tensor {} to {}", in_quotes(name), path);
    if (!tensor.defined()) throw Error(action + ": it is undefined");
    detail::Tracer::current().require_values(tensor, action);
  }
  // The widest elements go first, so that every tensor is aligned with no padding.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& named) { return -itemsize(named.second.dtype()); });

  io::AtomicFile file(path);
  file.write(io::format_safetensors_header(path, ordered, metadata));
  io::Streamer streamer;
  for (const auto& named : ordered) streamer.write(file, named.second);
  file.commit();
}

}  // namespace snug
