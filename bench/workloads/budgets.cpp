// Training steps under budgets that they do not fit as they are written.

#include <snug/models/gpt2.h>
#include <snug/models/llama.h>

#include <cmath>

#include "harness.h"
#include "models/training_step.h"

using namespace snug;

namespace {

/// The losses of the first steps from the first weights, and the ends of each first moment after one, which
/// is a tenth of the gradient.
struct Course {
  std::vector<double> losses;
  TensorMap moments;
};

TensorMap ends_of_moments(const optim::Optimizer& optimizer) {
  constexpr int64_t end = 1 << 16;
  TensorMap ends;
  for (const auto& [name, moment] : optimizer.state()) {
    if (!name.ends_with(".exp_avg")) continue;
    const Tensor flat = flatten(moment);
    ends[name] =
        concat({slice(flat, 0, 0, end).to(Device::cpu()), slice(flat, 0, -end, {}).to(Device::cpu())})
            .to(f64);
  }
  return ends;
}

/// A loss is a mean of many rounded values.
double allowed_loss_error(bool is_fp8) { return epsilon(is_fp8 ? DType::e4m3 : bf16) / 16; }

/// Two plans round some sums in another order, and every bf16 value after those may then round the other way.
/// So may every fp8 value, by a whole step of its own.
void require_same(const Course& got, const Course& expected, bool is_fp8, bench::Measurement& measurement) {
  double loss_error = 0;
  for (size_t i = 0; i < got.losses.size(); ++i)
    loss_error = std::max(loss_error, std::abs(got.losses[i] / expected.losses[i] - 1));
  double squares = 0;
  for (const auto& [name, moment] : expected.moments) {
    squares += (sum(square(got.moments.at(name) - moment)) / (sum(square(moment)) + 1e-300)).item<double>();
  }
  const double gradient_error = std::sqrt(squares / static_cast<double>(expected.moments.size()));
  measurement.set("loss_error", loss_error);
  measurement.set("gradient_error", gradient_error);
  // Those roundings add in squares, and there is one on the way for each weight.
  const double allowed =
      is_fp8 ? epsilon(DType::e5m2) : epsilon(bf16) * std::sqrt(static_cast<double>(expected.moments.size()));
  if (!(loss_error <= allowed_loss_error(is_fp8)) || !(gradient_error <= allowed) ||
      !std::isfinite(got.losses.back())) {
    throw Error(fmt::format("its losses differ from the first budget's by {}, and its gradients by {}",
                            loss_error, gradient_error));
  }
}

/// Each budget must train as the first does, whose loss must be that of the model run op by op.
template <class Make>
void measure_budgets(const std::string& workload, Make make_model, const optim::AdamWOptions& options,
                     const Shape& batch, int64_t vocabulary, const std::vector<int64_t>& budgets,
                     bench::Timing timing, int64_t host_budget = 0) {
  const Tensor ids = randint(0, vocabulary, batch);
  const Tensor targets = randint(0, vocabulary, batch);
  std::optional<Course> first;
  for (const int64_t budget : budgets) {
    seed(0);
    // The first budget is the measure of the others, so it does without the host.
    const PoolOptions pool{.budget = budget, .host_budget = budget == budgets[0] ? 0 : host_budget};
    const auto step = with_offloading(pool, [&] { return example::TrainingStep(make_model(), options); });
    const double eager =
        first || bench::only_plans() ? 0 : step.model.loss(ids, targets).template item<double>();

    bench::Measurement measurement(workload, "snug: budget " + format_bytes(budget));
    measurement.set("budget_MiB", budget == unlimited ? 0 : bench::to_mib(budget));
    const auto graph = measurement.capture(pool, step, ids, targets);
    Tensor loss;
    const auto replay = [&] {
      loss = {};
      loss = graph(ids, targets);
    };
    const auto check = [&] {
      Course course{{loss.item<double>()}, ends_of_moments(step.optimizer)};
      for (int i = 0; i < timing.runs; ++i) {
        replay();
        course.losses.push_back(loss.item<double>());
      }
      if (first) return require_same(course, *first, step.model.fp8, measurement);
      if (!(std::abs(course.losses[0] / eager - 1) <= allowed_loss_error(step.model.fp8)))
        throw Error(fmt::format("its first loss is {}, and {} op by op", course.losses[0], eager));
      first = course;
    };
    measurement.of_step(replay, check, timing);
  }
}

}  // namespace

SNUG_WORKLOAD(gpt2_budgets) {
  const auto make_model = [] {
    auto model = models::Gpt2::random({.vocabulary = 50304});
    model.product_dtype = bf16;
    return model;
  };
  measure_budgets("gpt2_train", make_model, {.rate = 1e-4}, {16, 1024}, 50257,
                  {unlimited, 6_GiB, 5_GiB, 4_GiB, 3_GiB, 2560_MiB}, {.runs = 10});
}

// Its state alone takes 45 GiB.
SNUG_WORKLOAD(llama8b_offload) {
  const models::LlamaConfig config = models::LlamaConfig::preset("8b").value();
  measure_budgets(
      "llama8b_train", [&] { return models::Llama::random(config, bf16); }, {.rate = 1e-5}, {1, 8192},
      config.vocabulary, {76_GiB, 22_GiB, 8_GiB}, {.runs = 3}, 48_GiB);
}

SNUG_WORKLOAD(llama8b_train_fp8) {
  const models::LlamaConfig config = models::LlamaConfig::preset("8b").value();
  const auto make_model = [&] {
    auto model = models::Llama::random(config, bf16);
    model.fp8 = true;
    return model;
  };
  measure_budgets("llama8b_train_fp8", make_model, {.rate = 1e-5}, {1, 8192}, config.vocabulary,
                  {76_GiB, 56_GiB}, {.runs = 3});
}

// A step of examples/finetune at 2,048 tokens: in bf16 with no budget, and on a base in q4 within 7 GiB.
SNUG_WORKLOAD(llama8b_lora) {
  using models::Quantization;
  const models::LlamaConfig config = models::LlamaConfig::preset("8b").value();
  const Tensor ids = randint(0, config.vocabulary, {1, 2048});
  const Tensor targets = randint(0, config.vocabulary, {1, 2048});
  for (const auto& [quantization, budget] :
       {std::pair(Quantization::none, unlimited), {Quantization::q4, 7_GiB}}) {
    auto model = models::Llama::empty(
        config, {.dtype = bf16, .quantization = quantization, .quantizes_output = false});
    for (const models::WeightSlot& slot : model.slots()) {
      if (!bench::only_plans())
        slot.assign(slot.target.ndim() == 1 ? ones(slot.shape()) : randn(slot.shape(), bf16) * 0.02);
    }
    model.adapter = models::Adapter::random(model.adaptable(), 16, 32);
    const optim::AdamW optimizer(nn::Parameters(model.adapter.weights), {.rate = 2e-4});
    const auto step = [&](const Tensor& x, const Tensor& y) {
      const auto [loss, grads] =
          value_and_grad([&] { return model.loss(x, y); }, optimizer.parameters().tensors());
      optimizer.step(optim::clip_grad_norm(grads, 1).grads);
      return loss;
    };
    const double eager = bench::only_plans() ? 0 : model.loss(ids, targets).item<double>();

    bench::Measurement measurement(budget == unlimited ? "llama8b_lora" : "llama8b_lora_q4");
    const auto graph = measurement.capture({.budget = budget}, step, ids, targets);
    Tensor loss;
    const auto replay = [&] {
      loss = {};
      loss = graph(ids, targets);
    };
    // The first loss is the model's own, and only the right gradients make it fall on the same batch.
    const auto check = [&] {
      const auto first = loss.item<double>();
      for (int i = 0; i < 3; ++i) replay();
      if (!(std::abs(first / eager - 1) <= allowed_loss_error(false)) || !(loss.item<double>() < first))
        throw Error(fmt::format("its loss goes from {} to {}, and is {} op by op", first, loss.item<double>(),
                                eager));
    };
    measurement.of_step(replay, check, {.runs = 3});
  }
}

SNUG_WORKLOAD(llama8b_train) {
  const models::LlamaConfig config = models::LlamaConfig::preset("8b").value();
  measure_budgets("llama8b_train", [&] { return models::Llama::random(config, bf16); }, {.rate = 1e-5},
                  {1, 8192}, config.vocabulary, {76_GiB, 56_GiB}, {.runs = 3});
}
