#pragma once

#include <snug/io.h>
#include <snug/safetensors_reader.h>

#include <vector>

#include "io/file.h"

// A safetensors file is 8 bytes that give the length of a JSON header, the header, and the tensors' bytes end
// to end. A sharded checkpoint is several of them and a JSON index.

namespace snug::io {

struct SafetensorsEntry : StoredTensor {
  /// Where its bytes start in the file.
  int64_t begin = 0;
};

struct SafetensorsHeader {
  /// In the order of their bytes.
  std::vector<SafetensorsEntry> entries;
  Metadata metadata;
};

/// Checks that the entries fill the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const InputFile& file);

/// Everything that comes before the bytes of `tensors`, which must follow in this order.
std::string format_safetensors_header(std::string_view path,
                                      const std::vector<std::pair<std::string, Tensor>>& tensors,
                                      const Metadata& metadata);

/// From each tensor's name to its shard's path, which is relative to the index's folder and stays inside it.
std::map<std::string, std::string> read_safetensors_index(const InputFile& file);

}  // namespace snug::io
