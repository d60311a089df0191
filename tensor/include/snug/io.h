#pragma once

#include <snug/tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <string>

// Files of tensors. Data moves in pieces of 8 MiB, so a tensor is never twice on a GPU, or whole on the host
// on its way there. A save is atomic and durable: if it fails or is killed, the old file is still whole.
//
// A file that cannot be read or written, breaks its format or passes a limit throws FormatError, which names
// the file and the tensor. docs/files.md lists the limits. Inside a traced step these throw CaptureError.

namespace snug {

using TensorMap = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

struct LoadOptions {
  /// Converts floating tensors to this dtype as they are read.
  std::optional<DType> float_dtype;
  /// Picks the tensors to load, by name. The others may have dtypes that snug lacks.
  std::function<bool(const std::string&)> filter;
};

/// `path` is a safetensors file, the `*.index.json` of a sharded checkpoint, or a Hugging Face folder with
/// either. With an index, each tensor comes from the shard that it names. On Device::meta() only headers are
/// read.
TensorMap load_safetensors(const std::string& path, Device device = default_device(),
                           const LoadOptions& options = {}, CallSite = {});
/// The `__metadata__` of the file, or of all the shards.
Metadata load_safetensors_metadata(const std::string& path);
/// The tensors may have any strides and devices, and may share storage.
void save_safetensors(const std::string& path, const TensorMap& tensors, const Metadata& metadata = {},
                      CallSite = {});

/// An array in Fortran order gives a tensor with those strides.
Tensor load_npy(const std::string& path, Device device = default_device(), CallSite = {});
/// Throws TypeError for bf16, which NumPy lacks.
void save_npy(const std::string& path, const Arg& tensor);

}  // namespace snug
