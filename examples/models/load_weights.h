#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/decoder.h"

namespace example {

/// The file of a Hugging Face folder from which transformers takes its weights, or else the folder. Throws
/// snug::FormatError if it would add an adapter to them.
std::string find_checkpoint(const std::string& folder);

/// Whether a checkpoint stores an output weight that differs from its token embedding. It is then used,
/// although the config ties the two.
bool has_own_head(const std::string& checkpoint);

/// Fills every slot from a safetensors file, an index or a folder, a piece at a time, and tells `progress`
/// the bytes that are done and their total. A tied weight may be stored under either of its names.
///
/// Before it reads any weight, it throws snug::FormatError, naming the file and the tensor, if one is
/// missing, has another shape, or has no slot. Slots on the meta device get only that check.
void load_weights(const std::string& checkpoint, const std::vector<WeightSlot>& slots,
                  const std::function<void(int64_t done, int64_t total)>& progress = {});

}  // namespace example
