#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/decoder.h"

namespace example {

/// Fills every slot from the safetensors in a Hugging Face folder, a piece at a time, and tells `progress`
/// the bytes that are done and their total.
///
/// Before it reads any weight, it throws snug::FormatError, naming the file and the tensor, if one is
/// missing, has another shape, or has no slot. Slots on the meta device get only that check.
void load_weights(const std::string& folder, const std::vector<WeightSlot>& slots,
                  const std::function<void(int64_t done, int64_t total)>& progress = {});

}  // namespace example
