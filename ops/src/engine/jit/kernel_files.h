#pragma once

#include <span>
#include <string_view>

namespace snug::jit {

/// A `.cu` or `.cuh` file of this module, by its path under `src/`. Both strings end in a null character.
struct KernelFile {
  std::string_view path;
  std::string_view text;
};

std::span<const KernelFile> kernel_files();

}  // namespace snug::jit
