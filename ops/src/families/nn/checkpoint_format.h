#pragma once

#include <snug/optim.h>

// What a training checkpoint holds, whether it is one file or is sharded.

namespace snug::optim {

inline constexpr const char* version_key = "snug.checkpoint_version";
inline constexpr std::string_view whole_version = "1";
inline constexpr std::string_view sharded_version = "sharded 1";
inline constexpr const char* generator_name = "generator";

TensorMap checkpoint_contents(const Optimizer& optimizer, const TensorMap& extra);

/// Removes the version from the metadata of `path`. Throws FormatError unless it is one of the two.
std::string take_version(Metadata& metadata, const std::string& path);

}  // namespace snug::optim
