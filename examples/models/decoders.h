#pragma once

#include <memory>

#include "models/decoder.h"
#include "models/model_config.h"

namespace example {

/// The model that `config` describes, with weights that are not set: fill its `slots()`. Throws TypeError
/// unless the dtype is floating.
std::unique_ptr<Decoder> make_decoder(const ModelConfig& config, const DecoderOptions& options = {},
                                      snug::Device device = snug::default_device());

}  // namespace example
