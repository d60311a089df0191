#pragma once

#include <snug/io.h>

namespace snug::nn {

/// Throws FormatError unless `path`, which holds `stored`, has just these tensors. Floats may differ in
/// width.
void require_same_tensors(const std::map<std::string, Spec>& stored, const TensorMap& tensors,
                          const std::string& path);

/// Overwrites `tensors` with those of the same names that `options` read from a safetensors file.
/// Throws FormatError, before it changes any, if the names or the shapes differ.
void restore(const TensorMap& tensors, const std::string& path, const LoadOptions& options = {});

}  // namespace snug::nn
