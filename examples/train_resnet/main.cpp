// Trains a ResNet on a folder of images, from scratch or from a timm folder.

#include <snug/safetensors_reader.h>
#include <snug/snug.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/command_line.h"
#include "common/output_folder.h"
#include "common/training_log.h"
#include "train_resnet/data_folder.h"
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

/// Returns the epochs that are done. With other `settings`, the labels or the schedule would silently be
/// wrong.
int64_t resume(const std::string& path, const optim::Optimizer& optimizer, const Metadata& settings) {
  Metadata stored = SafetensorsReader(path).metadata();
  for (const auto& [name, value] : settings) {
    if (stored[name] != value)
      throw Error(fmt::format("{}: its run had {} {:.200}, and this one has {:.200}", path, name,
                              stored[name], value));
  }
  const std::string& text = stored["epochs_done"];
  int64_t done = -1;
  std::from_chars(text.data(), text.data() + text.size(), done);
  if (done < 0) throw FormatError(path + ": it does not say how many epochs were done");
  optim::load_checkpoint(path, optimizer);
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
  const DataFolder data = DataFolder::find(options.data, options.validation);
  data.require_outside(options.out);
  make_output_folder(options.out);
  const std::string checkpoint = fs::path(options.out) / "checkpoint.safetensors";
  if (!options.resume && (fs::exists(checkpoint) || fs::exists(fs::path(options.out) / "model.safetensors")))
    throw Error(fmt::format("{} holds a model already: give --resume, or another --out", options.out));

  const ResNet model = make_model(options, data.classes);
  ImageBatches training(list_images(data.training, data.classes), model.config(), options.batches);
  std::optional<ImageBatches> validation;
  if (!data.validation.empty())
    validation.emplace(list_images(data.validation, data.classes), model.config(), options.batches);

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

  const std::string classes =
      nlohmann::json(data.classes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  Metadata settings = {{"classes", classes},
                       {"--architecture", model.config().architecture},
                       {"--size", std::to_string(model.config().side)},
                       {"--batch", std::to_string(batch)},
                       {"steps an epoch", std::to_string(steps_in_epoch)}};
  const int64_t first = options.resume ? resume(checkpoint, optimizer, settings) : 0;
  fmt::print("{} in {}: {} files of {} classes, {:.80}{}\n{} steps an epoch; {} epochs done\n",
             model.config().architecture, dtype, training.files(), data.classes.size(), classes,
             classes.size() > 80 ? "..." : "", steps_in_epoch, first);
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
    settings["epochs_done"] = std::to_string(epoch + 1);
    optim::save_checkpoint(checkpoint, optimizer, {}, settings);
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
              "Another folder of classes, whose accuracy is printed after each epoch, or none")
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
        if (command.was_given("--architecture") && !options.from.empty())
          throw Error("--architecture is for a new model, and --from has its own");
        options.has_side = command.was_given("--size");
        return train(options);
      });
}
