// libFuzzer's entry points, for run.sh. $SNUG_FUZZ_TARGET picks the parser, whose seeds are written to the
// corpus, which is the first argument. Without it, the names are printed.

#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.h"
#include "support/files.h"

namespace {
const snug::test::FuzzTarget* target = nullptr;
}

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  using namespace snug::test;
  const char* name = std::getenv("SNUG_FUZZ_TARGET");
  if (name == nullptr) {
    for (const auto& named : fuzz_targets()) fmt::print("{}\n", named.first);
    std::exit(0);
  }
  target = &fuzz_targets().at(name);
  if (*argc > 1 && std::filesystem::is_directory((*argv)[1])) {
    for (size_t i = 0; i < target->seeds.size(); ++i)
      write_file(fmt::format("{}/seed{}", (*argv)[1], i), target->seeds[i]);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({data, data + size});
  return 0;
}
