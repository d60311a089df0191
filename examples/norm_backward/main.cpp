// Two dozen ops, of which most make an f32 tensor as large as an activation, fuse into kernels that store
// none.

#include "models/norm_backward.h"

#include "common/command_line.h"
#include "common/report.h"

int main(int argc, char** argv) {
  int64_t tokens = 2048;
  int64_t width = 6656;
  int64_t hidden = 17920;
  return example::CommandLine("Runs the RMSNorm gradient of models/norm_backward.h as one graph.")
      .size("--tokens", tokens, "Rows of each activation")
      .size("--width", width, "The model's width")
      .size("--hidden", hidden, "Rows of each weight gradient")
      .run(argc, argv, [&] {
        const auto step = example::NormBackward::random(tokens, width, hidden);
        const snug::Plan unfused = snug::plan(snug::PoolOptions{.optimize = false}, step);
        fmt::print("Op by op it would take {} kernels and {}.\n", unfused.kernels.size(),
                   snug::format_bytes(unfused.peak));
        return example::report(snug::Pool().capture(step));
      });
}
