// Filters one .npy file by another.

#include <snug/snug.h>

#include <algorithm>
#include <map>

#include "common/command_line.h"

using namespace snug;

int main(int argc, char** argv) {
  const std::map<std::string, ConvMode> modes = {{"full", ConvMode::full},
                                                 {"same", ConvMode::same},
                                                 {"valid", ConvMode::valid},
                                                 {"causal", ConvMode::causal},
                                                 {"circular", ConvMode::circular}};
  std::string signal_path;
  std::string kernel_path;
  std::string output_path;
  std::string mode = "full";
  int64_t axes = 0;
  bool cufft = false;
  return example::CommandLine("Convolves one .npy file with another, as scipy.signal.fftconvolve does.")
      .option("signal", signal_path, "The signal's file")
      .required()
      .option("kernel", kernel_path, "The kernel's file")
      .required()
      .option("output", output_path, "The file to write")
      .required()
      .choice("--mode", mode, {"full", "same", "valid", "causal", "circular"}, "What to keep of the result")
      .option("--axes", axes, "How many of the last axes to convolve, up to 3; 0 for all that both have")
      .flag("--cufft", cufft, "Use cuFFT even where snug's own kernels apply")
      .run(argc, argv, [&] {
        const Tensor signal = load_npy(signal_path);
        const Tensor kernel = load_npy(kernel_path);
        if (axes == 0) axes = std::min(signal.ndim(), kernel.ndim());
        const Tensor output = fft_conv(signal, kernel, modes.at(mode), {.axes = axes, .cufft = cufft});
        save_npy(output_path, output);
        fmt::print("{}: {}\n", output_path, output.spec());
        return true;
      });
}
