// Stable Diffusion 1: a step of its U-Net, its VAE's decoder, and a whole image.

#include <snug/models/stable_diffusion.h>

#include <cmath>

#include "harness.h"

using namespace snug;
using namespace snug::models;

namespace {

/// With PyTorch's initial values, but for biases of zero.
template <class Network>
Network seeded(Network network) {
  if (bench::only_plans()) return network;
  for (const auto& [name, target, scale] : network.slots()) {
    if (target.ndim() == 1) {
      target.assign(name.ends_with(".weight") ? 1 : 0);
    } else {
      const int64_t inputs = target.size() / target.shape(0);
      target.assign((rand(target.shape()) * 2 - 1) / std::sqrt(inputs));
    }
  }
  return network;
}

/// With no budget, and then with each of `tight`, which must give the same image. Op by op, a step with more
/// than 4 GiB of temporaries may not fit the card, so then the plans are only each other's check.
template <class Step>
void measure_in_bands(const std::string& workload, const Step& step, const Tensor& input,
                      std::vector<PoolOptions> tight, bench::Timing timing) {
  Tensor whole;
  int64_t kernels = 0;
  tight.emplace(tight.begin());
  for (const PoolOptions& options : tight) {
    bench::Measurement measurement(workload, "snug: budget " + format_bytes(options.budget));
    const auto graph = measurement.capture(options, step, input);
    const auto check = [&] {
      const Tensor image = graph(input);
      if (kernels == 0) kernels = std::ssize(graph.plan().kernels);
      if (whole.defined()) return bench::require_as_eager(image, whole.to(image.device()), kernels);
      if (graph.plan().arena <= 4_GiB) bench::require_as_eager(image, step(input), kernels);
      whole = image.to(Device::cpu());
    };
    measurement.of_step([&] { graph(input); }, check, timing);
  }
}

constexpr int64_t image_steps = 20;
std::vector<int64_t> prompt() { return std::vector<int64_t>(77, 320); }
std::vector<int64_t> negative_prompt() { return std::vector<int64_t>(77, 49407); }

/// How several graphs share a pool shows only in their captures, so --plan makes those on the CPU.
Device pool_device() { return bench::only_plans() ? Device::cpu() : default_device(); }

StableDiffusion stable_diffusion() {
  if (!bench::only_plans()) seed(0);
  const Device device = pool_device();
  return {seeded(ClipText({}, f16, device)), seeded(UNet({}, f16, device)),
          seeded(VaeDecoder({}, f16, device))};
}

/// It is drawn once, as the peer's is.
ImageHooks with_fixed_noise() {
  return {.noise = [noise = randn({1, 4, 64, 64}, f32, Device::cpu())](const Shape&) { return noise; }};
}

void adopt(bench::Measurement& measurement, const ImageGenerator& generate, const StableDiffusion& model) {
  measurement.adopt(generate.pool());
  const auto seconds = [&](size_t graph) { return generate.graphs()[graph].plan().expected_seconds; };
  const auto calls = static_cast<double>(Schedule(model.scheduler, image_steps).steps.size());
  measurement.set("expected_ms", std::round(1e5 * (seconds(0) + calls * seconds(1) + seconds(2))) / 100);
}

}  // namespace

// A 512 x 512 image, with and without its prompt.
SNUG_WORKLOAD(sd_unet) {
  const UNet unet = seeded(UNet({}, f16));
  bench::measure("sd_unet", unet, randn({2, 4, 64, 64}, f16), full({2}, 500.0),
                 randn({2, 77, unet.config().text_width}, f16));
}

// To a 1024 x 1024 image.
SNUG_WORKLOAD(sd_vae_decode) {
  const VaeDecoder decode = seeded(VaeDecoder({}, bf16));
  const Tensor latents = randn({1, 4, 128, 128}, bf16);
  bench::Measurement measurement("sd_vae_decode");
  const auto graph = measurement.capture({}, decode, latents);
  // `verify` cannot sample a part of one image, and would take many minutes. So it gets a small one.
  const auto check = [&] {
    bench::require_as_eager(graph(latents), decode(latents), std::ssize(graph.plan().kernels));
    const Tensor small = randn({1, 4, 16, 16}, bf16);
    bench::require_verified(Pool().capture(decode, small), {small}, 0x1p24);
  };
  measurement.of_step([&] { graph(latents); }, check, {.runs = 7, .inner = 10});
}

// Two convolutions with 256 channels between them, on one 2048 x 2048 image.
SNUG_WORKLOAD(conv_bands) {
  const Tensor up = randn({256, 8, 3, 3}, bf16) / 8, down = randn({8, 256, 3, 3}, bf16) / 32;
  const auto step = [&](const Tensor& x) {
    return conv2d(relu(conv2d(x, up, {}, {.padding = 1})), down, {}, {.padding = 1});
  };
  measure_in_bands("conv_bands", step, randn({1, 8, 2048, 2048}, bf16), {{.budget = 256_MiB}},
                   {.runs = 7, .inner = 10});
}

SNUG_WORKLOAD(sd_vae_bands) {
  const VaeDecoder decode = seeded(VaeDecoder({}, bf16));
  measure_in_bands("sd_vae_bands 4096", decode, randn({1, 4, 512, 512}, bf16), {{.budget = 10_GiB}},
                   {.runs = 3});
  measure_in_bands("sd_vae_bands 1024", decode, randn({1, 4, 128, 128}, bf16),
                   {{.budget = 512_MiB, .host_budget = 4_GiB}, {.budget = 256_MiB, .host_budget = 4_GiB}},
                   {.runs = 3});
}

// From tokens to a 512 x 512 image on the host, by 20 steps of PNDM with guidance.
SNUG_WORKLOAD(sd_txt2img) {
  const StableDiffusion model = stable_diffusion();
  bench::Measurement measurement("sd_txt2img");
  const ImageGenerator generate(model, {.steps = image_steps, .pool = {.tune = !bench::only_compiles}});
  adopt(measurement, generate, model);
  const ImageHooks hooks = with_fixed_noise();
  const auto check = [&] {
    const ImageGenerator small(model, {.height = 128, .width = 128, .steps = 2});
    small(prompt(), negative_prompt());
    for (const AnyGraph& graph : small.graphs()) bench::require_verified(graph, {}, 0x1p24);
  };
  measurement.of_step([&] { generate(prompt(), negative_prompt(), hooks); }, check, {.runs = 7});
}

SNUG_WORKLOAD(sd_txt2img_offloaded) {
  const PoolOptions budgets{.budget = 1_GiB, .tune = !bench::only_compiles, .host_budget = 4_GiB};
  const ImageHooks hooks = with_fixed_noise();
  Tensor expected;
  if (!bench::only_plans()) {
    expected = ImageGenerator(stable_diffusion(), {.steps = image_steps, .pool = {.tune = false}})(
        prompt(), negative_prompt(), hooks);
  }

  bench::Measurement measurement("sd_txt2img_offloaded");
  const StableDiffusion model = with_offloading(budgets, stable_diffusion, pool_device());
  const ImageGenerator generate(model, {.steps = image_steps, .pool = budgets});
  adopt(measurement, generate, model);
  const auto image = [&] { return generate(prompt(), negative_prompt(), hooks); };
  const auto check = [&] {
    const int64_t kernels = image_steps * std::ssize(generate.graphs()[1].plan().kernels);
    bench::require_as_eager(image().to(f16), expected, kernels);
  };
  measurement.of_step(image, check, {.runs = 3});
}
