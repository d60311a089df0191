#pragma once

#include <string>
#include <vector>

// What the NVRTC that this process loaded is, and what it can do.

namespace snug::jit {

/// Differs between any two releases, also those that share a version number.
const std::string& compiler_identity();

/// The architectures that it compiles for, such as 90, in ascending order.
std::vector<int> known_architectures();

/// The name, size and time of the file behind `path`, which change when it is replaced.
std::string file_identity(const std::string& path);

}  // namespace snug::jit
