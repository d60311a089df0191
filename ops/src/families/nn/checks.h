#pragma once

#include <snug/nn.h>

#include <string_view>

namespace snug::nn {

/// Throws Error, naming the setting and its `range`, unless `holds`. Write that so that NaN fails it.
void require_setting(bool holds, std::string_view setting, double value, std::string_view range);

/// Throws unless there is a real gradient of the same shape, and on the same device, for each parameter.
void require_gradients_of(const Parameters& parameters, const std::vector<Tensor>& grads,
                          std::string_view op);

}  // namespace snug::nn
