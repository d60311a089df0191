// A small model, captured at three batch sizes into one pool, replayed, timed and checked against Eigen.

#include <snug/snug.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "common/command_line.h"

using namespace snug;

namespace {

struct Options {
  std::vector<int64_t> batches = {1, 4, 16};
  int64_t channels = 32;
  int64_t length = 256;
  int64_t budget = 1_GiB;
};

/// Classifies signals: a long convolution along time, then an MLP across the channels at each time.
class Model {
 public:
  Model(int64_t channels, int64_t length)
      : filters_(weight("filters", {channels, length}, length)),
        up_(weight("up", {channels, 4 * channels}, channels)),
        bias_(weight("bias", {4 * channels}, channels)),
        down_(weight("down", {4 * channels, channels}, 4 * channels)),
        head_(weight("head", {channels, classes}, channels)) {}

  /// From (batch, channels, length) to probabilities of (batch, classes). It is plain code, whether it is
  /// called directly or captured.
  Tensor operator()(const Tensor& signals) const {
    const Tensor x = transpose(signals + silu(fft_conv(signals, filters_, ConvMode::causal)));
    const Tensor y = x + matmul(gelu_tanh(matmul(layer_norm(x), up_) + bias_), down_);
    return softmax(matmul(mean(y, 1), head_));
  }

 private:
  static constexpr int64_t classes = 10;

  static Tensor weight(const std::string& name, const Shape& shape, int64_t inputs) {
    return (randn(shape) / std::sqrt(static_cast<double>(inputs))).set_name(name);
  }

  Tensor filters_, up_, bias_, down_, head_;
};

/// The median over a few rounds, after a first call that compiles the kernels.
double microseconds_per_call(const std::function<void()>& call) {
  const int calls = default_device().is_cuda() ? 100 : 1;
  const auto round = [&] {
    for (int i = 0; i < calls; ++i) call();
  };
  call();
  std::array<double, 5> times{};
  for (double& time : times) time = time_ms(round) * 1000 / calls;
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

bool demonstrate(const Options& options) {
  const Model model(options.channels, options.length);
  const auto input_shape = [&](int64_t batch) { return Shape{batch, options.channels, options.length}; };

  // Capturing runs nothing. It plans every byte, and throws if that passes the budget.
  Pool pool(default_device(), {.budget = options.budget});
  std::map<int64_t, Graph<Tensor>> graphs;
  for (const int64_t batch : options.batches) graphs[batch] = pool.capture(model, Spec{input_shape(batch)});

  const auto& [largest_batch, largest] = *graphs.rbegin();
  fmt::print("\nThe memory map at a batch of {}:\n{}\n\n", largest_batch, largest.plan());

  fmt::print(" batch        arena    eager, us   replay, us  speed-up   error against Eigen\n");
  bool all_right = true;
  int64_t separate_arenas = 0;
  for (const auto& [batch, graph] : graphs) {
    const Tensor signals = randn(input_shape(batch));
    const double eager = microseconds_per_call([&] { model(signals); });
    const double replay = microseconds_per_call([&, &graph = graph] { graph(signals); });
    const Verification check = verify(graph, signals);
    fmt::print("{:>6} {:>12} {:>12.1f} {:>12.1f} {:>8.1f}x   {:.1e}\n", batch,
               format_bytes(graph.plan().arena), eager, replay, eager / replay, check.error());
    if (!check.ok()) fmt::print("{}\n", check);
    all_right = all_right && check.ok();
    separate_arenas += graph.plan().arena;
  }

  fmt::print("\nThe {} graphs share one arena of {}. Their own add up to {}.\n", graphs.size(),
             format_bytes(pool.stats().reserved), format_bytes(separate_arenas));
  if (!default_device().is_cuda()) {
    fmt::print("No GPU was used: both timings are of the CPU reference, which is plain and slow.\n");
  }
  return all_right;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return example::CommandLine("Captures a small model at several batch sizes into one pool, and replays it.")
      .option("--batches", options.batches, "The batch sizes")
      .size("--channels", options.channels, "Channels in a signal")
      .size("--length", options.length, "Samples in a channel")
      .bytes("--budget", options.budget, "The most memory that the graphs may need together")
      .run(argc, argv, [&] { return demonstrate(options); });
}
