#include "jit/kernel_files.h"

#include <vector>

namespace snug::jit {

std::span<const KernelFile> kernel_files() {
  static const std::vector<KernelFile> files = {
#include "kernel_files.inc"
  };
  return files;
}

}  // namespace snug::jit
