// Names what is in some images, with a ResNet from a timm folder.

#include <snug/snug.h>

#include "common/command_line.h"
#include "images/crop.h"
#include "images/read_image.h"
#include "models/resnet.h"

using namespace snug;
using namespace example;

namespace {

struct Options {
  std::string model;
  std::vector<std::string> images;
  int64_t top = 5;
  std::string dtype = "f32";
  std::string logits_path;
};

bool classify(const Options& options) {
  // `--logits *.jpg` would otherwise overwrite the first image.
  if (!options.logits_path.empty() && !options.logits_path.ends_with(".npy"))
    throw Error(fmt::format("--logits: {} must end with .npy", options.logits_path));
  const ResNet model = ResNet::load(options.model);
  const ResNetConfig& config = model.config();
  const Spec input{{1, config.side, config.side, Image::channels}, u8};
  const DType dtype = parse_dtype(options.dtype);
  const auto logits_of =
      Pool().capture([&](const Tensor& pixels) { return model(pixels, dtype, false).to(f32); }, input);

  std::vector<Tensor> all_logits;
  size_t classified = 0;
  for (const std::string& path : options.images) {
    Image image;
    try {
      image = center_crop(read_image(path), config.side, config.crop_share, config.filter);
    } catch (const FormatError& error) {
      fmt::print(stderr, "skipped {}\n", error.what());
      continue;
    }
    const Tensor logits = logits_of(from_bytes(image.bytes.data(), input.shape, u8)).to(Device::cpu());
    if (!all(isfinite(logits)).item<bool>())
      throw Error(fmt::format("{}: its logits for {} are not finite in {}", options.model, path, dtype));
    const auto [shares, classes] = top_k(softmax(select(logits, 0, 0)), std::min(options.top, logits.size()));
    fmt::print("{}\n", path);
    for (int64_t i = 0; i < shares.size(); ++i) {
      const auto label = select(classes, 0, i).item<int64_t>();
      fmt::print("  {:5.1f}%  {:>4}  {}\n", 100 * select(shares, 0, i).item<double>(), label,
                 config.labels[label]);
    }
    if (!options.logits_path.empty()) all_logits.push_back(logits);
    ++classified;
  }
  if (!all_logits.empty()) save_npy(options.logits_path, concat(all_logits, 0));
  return classified == options.images.size();
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return CommandLine(
             "Prints the likeliest classes of each image. A file that is no image is named and skipped, and "
             "the status is then 1.")
      .option("model", options.model, "A timm folder, such as a download of timm/resnet50.a1_in1k")
      .required()
      .paths("images", options.images, "JPEG or PNG files")
      .required()
      .size("--top", options.top, "Classes to print")
      .choice("--dtype", options.dtype, {"f32", "bf16", "f16"}, "Of the activations")
      .option("--logits", options.logits_path, "Write a row for each image that was read to this .npy file")
      .run(argc, argv, [&] { return classify(options); });
}
