// Trains a ResNet on a folder of images, from scratch or from a timm folder.

#include <snug/snug.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "common/command_line.h"
#include "common/output_folder.h"
#include "common/training_log.h"
#include "train_resnet/image_batches.h"

using namespace snug;
using namespace example;
namespace fs = std::filesystem;

namespace {

struct Options {
  std::string data;
  std::string validation;
  std::string out;
  std::string from;
  ResNetConfig config;
  bool has_side = false;
  ImageBatchOptions batches;
  int64_t epochs = 90;
  int64_t stop_after = INT64_MAX;
  double rate = 0;
  double weight_decay = 1e-4;
  std::string dtype = "best";
  int64_t log_every = 50;
  int64_t budget = unlimited;
  bool resume = false;
  bool deterministic = false;
};

/// In ImageNet's layout the two splits would otherwise be learnt as classes.
Options with_splits(Options options) {
  const std::vector<std::string> names = list_classes(options.data);
  const std::set<std::string> splits = {"train", "val", "valid", "validation", "test"};
  if (std::ranges::count(names, "train") == 0 ||
      !std::ranges::all_of(names, [&](const std::string& name) { return splits.contains(name); }))
    return options;
  for (const std::string& name : names) {
    if (name.starts_with("val") && options.validation.empty())
      options.validation = fs::path(options.data) / name;
  }
  options.data = fs::path(options.data) / "train";
  return options;
}

ResNet make_model(const Options& options, const std::vector<std::string>& classes) {
  ResNetConfig config = options.from.empty() ? options.config : ResNetConfig::read(options.from);
  if (options.has_side) config.side = options.config.side;
  const bool keeps_head = std::exchange(config.labels, classes) == classes;
  ResNet model(config);
  if (options.from.empty()) return model;
  const auto is_kept = [&](const std::string& name) { return keeps_head || !name.starts_with("fc."); };
  const nn::LoadReport report = model.parameters().load_partial(options.from, {.filter = is_kept});
  for (const std::vector<std::string>& names : {report.missing, report.unexpected}) {
    if (const auto odd = std::ranges::find_if(names, is_kept); odd != names.end())
      throw FormatError(
          fmt::format("{}: its weights and a {} differ in '{}'", options.from, config.architecture, *odd));
  }
  return model;
}

int64_t epochs_in(const Metadata& metadata, const std::string& path) {
  const std::string text = metadata.contains("epochs_done") ? metadata.at("epochs_done") : "";
  int64_t done = -1;
  std::from_chars(text.data(), text.data() + text.size(), done);
  if (done < 0) throw FormatError(path + ": it does not say how many epochs were done");
  return done;
}

template <class Graph>
void validate(ImageBatches& batches, const Graph& count_hits) {
  const Tensor hits = zeros({}, i64), images = zeros({}, i64);
  batches.rewind();
  while (const std::optional<ImageBatch> batch = batches.next()) {
    hits += count_hits(batch->pixels, batch->labels);
    images += sum(batch->labels >= 0);
  }
  fmt::print("validation accuracy {:.2f}% of {} images\n", 100 * hits.item<double>() / images.item<double>(),
             images.item<int64_t>());
}

bool train(const Options& options) {
  set_deterministic(options.deterministic);
  seed(options.batches.seed);
  const std::vector<std::string> classes = list_classes(options.data);
  if (classes.size() < 2) {
    throw FormatError(
        fmt::format("{}: it must have a folder of images for each of two classes or more, and has {}",
                    options.data, classes.size()));
  }
  make_output_folder(options.out);
  const std::string checkpoint = fs::path(options.out) / "checkpoint.safetensors";
  if (!options.resume && (fs::exists(checkpoint) || fs::exists(fs::path(options.out) / "model.safetensors")))
    throw Error(fmt::format("{} holds a model already: give --resume, or another --out", options.out));

  const ResNet model = make_model(options, classes);
  ImageBatches training(list_images(options.data, classes), model.config(), options.batches);
  std::optional<ImageBatches> validation;
  if (!options.validation.empty())
    validation.emplace(list_images(options.validation, classes), model.config(), options.batches);

  const bool has_bf16 = default_device().is_cuda() && gpu_info(default_device()).sm >= 80;
  const DType dtype = options.dtype != "best" ? parse_dtype(options.dtype) : has_bf16 ? bf16 : f32;
  const int64_t batch = options.batches.size, steps_in_epoch = ceil_div(training.files(), batch);
  const int64_t steps = checked_mul(options.epochs, steps_in_epoch);
  // Goyal et al.'s rate for a batch of 256, in proportion, and a tenth of it to fine-tune.
  const double usual_rate = (options.from.empty() ? 0.1 : 0.01) * static_cast<double>(batch) / 256;
  const optim::Schedule schedule{
      .peak = options.rate != 0 ? options.rate : usual_rate, .total = steps, .warmup = steps / 20};
  const auto is_filter = [](const std::string& /*name*/, const Tensor& t) { return t.ndim() > 1; };
  const optim::SGD optimizer(model.parameters(),
                             {.momentum = 0.9, .weight_decay = options.weight_decay, .decays = is_filter});

  Pool pool(default_device(), {.budget = options.budget});
  const auto learn = pool.capture(
      [&](const Tensor& pixels, const Tensor& labels) {
        const auto [loss, grads] = value_and_grad(
            [&] { return cross_entropy(model(pixels, dtype, true), labels); }, model.parameters().tensors());
        optimizer.rate().assign(optim::cosine_decay(optimizer.steps(), schedule));
        optimizer.step(grads);
        return loss;
      },
      training.pixels_spec(), training.labels_spec());
  const auto count_hits = pool.capture(
      [&](const Tensor& pixels, const Tensor& labels) {
        return sum(argmax(model(pixels, dtype, false), -1) == labels);
      },
      training.pixels_spec(), training.labels_spec());

  const int64_t first =
      options.resume ? epochs_in(optim::load_checkpoint(checkpoint, optimizer), checkpoint) : 0;
  fmt::print("{} in {}: {} files of {} classes, {} steps an epoch; {} epochs done\n",
             model.config().architecture, dtype, training.files(), classes.size(), steps_in_epoch, first);
  int64_t done = checked_mul(first, steps_in_epoch);
  TrainingLog progress(steps, batch, done, "images");
  for (int64_t epoch = first; epoch < std::min(options.epochs, options.stop_after); ++epoch) {
    training.shuffle(epoch);
    while (const std::optional<ImageBatch> images = training.next()) {
      const Tensor loss = learn(images->pixels, images->labels);
      // Reading the loss waits for the device. Between those waits the host runs a batch or two ahead.
      if (++done % options.log_every != 0 && done % steps_in_epoch != 0) continue;
      const auto value = loss.item<double>();
      progress.report(done, value);
      if (!std::isfinite(value))
        throw Error("the loss is not finite, so this epoch is not saved; try a lower --rate");
    }
    fmt::print("epoch {}/{}: {:.1f} s of waiting for decoded images so far\n", epoch + 1, options.epochs,
               training.seconds_waited());
    optim::save_checkpoint(checkpoint, optimizer, {}, {{"epochs_done", std::to_string(epoch + 1)}});
    if (validation) validate(*validation, count_hits);
    progress.restart();
  }
  model.save(options.out);
  fmt::print("The model is in {}\n", options.out);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CommandLine command("Trains a ResNet, and writes a folder that classify and timm can load.");
  return command
      .option("data", options.data,
              "A folder with a folder of images for each class, or with train/ and val/ that are such")
      .required()
      .option("--out", options.out, "The folder for the checkpoint and the model")
      .required()
      .option("--validation", options.validation,
              "Another folder of classes, whose accuracy is printed after each epoch")
      .option("--from", options.from,
              "Fine-tune this timm folder, with a new head unless it has the same classes")
      .choice("--architecture", options.config.architecture, ResNetConfig::architectures(), "Of a new model")
      .size("--size", options.config.side, "Pixels along a crop's edge; with --from, by default that model's")
      .size("--epochs", options.epochs, "Passes over the images in the whole run")
      .size("--batch", options.batches.size, "Images in a step")
      .option("--rate", options.rate,
              "The peak learning rate; by default 0.1 for 256 images, or 0.01 with --from")
      .option("--weight-decay", options.weight_decay, "Not on norms and biases")
      .choice("--dtype", options.dtype, {"best", "bf16", "f32"}, "Of the activations; the weights are f32")
      .size("--threads", options.batches.threads, "That decode images")
      .size("--log-every", options.log_every, "Steps between progress lines")
      .size("--stop-after", options.stop_after, "Save and stop after this epoch, to resume later")
      .flag("--resume", options.resume, "Go on from the checkpoint in --out; give the same flags as before")
      .flag("--deterministic", options.deterministic, "The same bits in every run, resumed or not")
      .option("--seed", options.batches.seed, "For the weights, the order and the crops")
      .bytes("--budget", options.budget,
             "The most memory that the weights, the optimiser and a step may take")
      .run(argc, argv, [&] {
        options.has_side = command.was_given("--size");
        return train(with_splits(options));
      });
}
