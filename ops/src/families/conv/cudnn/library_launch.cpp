// Runs a convolution in the best way known for it: at first by cuDNN's ranking, and then by timing.

#include <fmt/ranges.h>

#include <algorithm>

#include "conv/as_product.h"
#include "conv/cudnn/library_graph.h"
#include "conv/generated.h"
#include "conv/library.h"
#include "cuda/api.h"
#include "cudnn/plan.h"
#include "gemm/rivals.h"
#include "jit/module.h"
#include "jit/named_launch.h"

namespace snug::conv {
namespace {

using Launches = std::vector<std::unique_ptr<Launch>>;

/// With `ranked` and `plain` engines, an epilogue is a second kernel. `ranked` is cuDNN's first choice of
/// all.
enum class Route : uint8_t { fusing, ranked, plain, generated, product };
constexpr std::array routes = {Route::fusing, Route::ranked, Route::plain, Route::generated, Route::product};
constexpr size_t engines_timed = 8;
constexpr size_t choice_count = routes.size() * engines_timed;

/// A route, and the place of an engine in its ranking.
struct Choice {
  Route route;
  size_t place = 0;

  size_t number() const { return static_cast<size_t>(route) * engines_timed + place; }
  static Choice of(size_t number) {
    return {static_cast<Route>(number / engines_timed), number % engines_timed};
  }
};

/// The same view of a storage that stands for no memory, as a launch must not hold tensors.
Tensor detached(const Tensor& t) {
  const Storage& storage = *t.storage();
  if (!storage.is_addressed()) return t;
  return {Storage::symbolic(t.device(), storage.bytes(), 0, storage.alignment()), t.dtype(), t.layout()};
}

loop::Fused detached(const loop::Fused& fused) {
  Node node = fused.epilogue ? fused.to_node() : fused.core;
  for (auto* tensors : {&node.inputs, &node.outputs}) {
    for (Tensor& t : *tensors) t = detached(t);
  }
  return fused.epilogue ? loop::Fused::of(node).value() : loop::Fused{node};
}

/// The ways to run one convolution.
class Candidates {
 public:
  Candidates(const Settings& settings, const loop::Fused& fused, Target target)
      : fused_(detached(fused)),
        problem_(settings, fused_),
        target_(std::move(target)),
        epilogue_(LibraryEpilogue::of(fused).value()) {}

  /// Up to `count` of a route's, from `first` on.
  Launches along(Choice first, size_t count) const {
    const auto engines = [&](const LibraryEpilogue& epilogue) {
      return cudnn::prepare_precompiled([&] { return graph_for(problem_, problem_.x.shape(0), epilogue); },
                                        refused_traits(problem_), target_, first.place, count);
    };
    Launches launches;
    const bool fuses = epilogue_.bias || epilogue_.residual || epilogue_.relu;
    if (first.route == Route::fusing) return fuses && is_one_call() ? engines(epilogue_) : Launches();
    if (first.route == Route::generated) {
      if (may_beat_cudnn()) launches.push_back(prepare_generated(problem_, fused_, target_));
      return launches;
    }
    if (first.route == Route::product) {
      if (suits_product(problem_, target_.workspace))
        launches.push_back(prepare_as_product(problem_, fused_.operands(), epilogue_, target_));
      return launches;
    }
    // For gradients and f32, others than the first choice may lose precision without a note.
    const bool is_16_bit_forward = problem_.pass == Pass::y && itemsize(problem_.dtype()) == 2;
    const bool has_rivals =
        (is_16_bit_forward || problem_.winograd || problem_.dtype() == f64) && is_one_call();
    if (first.route == Route::plain && has_rivals) launches = engines({});
    if (std::unique_ptr<Launch> launch = first.route == Route::ranked ? in_runs_of_images() : nullptr)
      launches.push_back(std::move(launch));
    if (!fuses || launches.empty()) return launches;
    const std::shared_ptr<const Launch> epilogue = prepare_in_place(fused_, target_);
    for (std::unique_ptr<Launch>& launch : launches) {
      launch = jit::make_launch(
          [core = std::shared_ptr<const Launch>(std::move(launch)), epilogue](const Addresses& at) {
            core->enqueue(at);
            epilogue->enqueue(at);
          });
    }
    return launches;
  }

  std::unique_ptr<Launch> at(Choice choice) const {
    Launches launches = along(choice, 1);
    return launches.empty() ? nullptr : std::move(launches[0]);
  }

  /// Equal for problems that have the same candidates.
  std::string key() const {
    std::string key =
        fmt::format("fastest of {} for {} by {} in {} bytes, {} {} {} {}", routes.size(), problem_.key(),
                    cudnn::platform(target_), target_.workspace, problem_.dtype(), epilogue_.bias.has_value(),
                    epilogue_.residual.has_value(), epilogue_.relu);
    for (const Tensor& t : {problem_.x, problem_.w, problem_.y})
      key += fmt::format(" {} {} {}", t.shape(), t.strides(), std::min<int64_t>(t.alignment(), 16));
    return key;
  }

  const Problem& problem() const { return problem_; }
  Device device() const { return target_.device; }
  bool is_one_call() const { return images_per_call(problem_) == problem_.x.shape(0); }

 private:
  /// Our kernel is worth compiling only without tensor cores, where cuDNN's tiles are ragged, or where its
  /// fast engines may lack the workspace.
  bool may_beat_cudnn() const {
    if (!problem_.uses_tensor_cores() || target_.workspace < least_cudnn_workspace) return true;
    const int64_t channels = problem_.w.shape(1), outputs = problem_.w.shape(0) / problem_.groups();
    return std::min(channels, outputs) < 32 || (channels | outputs) % 8 != 0;
  }

  std::unique_ptr<Launch> in_runs_of_images() const {
    struct Call {
      std::shared_ptr<const Launch> launch;
      int64_t x_offset, y_offset;  ///< In bytes.
    };
    const int64_t batch = problem_.x.shape(0), step = images_per_call(problem_);
    std::vector<Call> calls;
    for (int64_t first = 0; first < batch; first += step) {
      const auto describe = [&] { return graph_for(problem_, std::min(step, batch - first)); };
      calls.push_back({cudnn::prepare(describe, refused_traits(problem_), target_),
                       problem_.x.nbytes() / batch * first, problem_.y.nbytes() / batch * first});
      if (!calls.back().launch) return nullptr;
    }
    return jit::make_launch([calls, pass = problem_.pass](const Addresses& at) {
      const auto advance = [](void*& address, int64_t bytes) {
        address = static_cast<std::byte*>(address) + bytes;
      };
      for (const Call& call : calls) {
        Addresses own = at;
        advance(pass == Pass::x ? own.outputs[0] : own.inputs[0], call.x_offset);
        advance(pass == Pass::y ? own.outputs[0] : own.inputs[1], call.y_offset);
        call.launch->enqueue(own);
      }
    });
  }

  loop::Fused fused_;
  Problem problem_;
  Target target_;
  LibraryEpilogue epilogue_;
};

class LibraryLaunch final : public jit::NamedLaunch {
 public:
  explicit LibraryLaunch(Candidates candidates)
      : candidates_(std::move(candidates)), key_(candidates_.key()) {
    is_settled_ = candidates_.problem().deterministic || !candidates_.is_one_call();
    if (const auto winner = is_settled_ ? std::nullopt : gemm::known_winner(key_, choice_count))
      is_settled_ = choose(Choice::of(*winner));
    if (!launch_ && !choose({Route::fusing})) choose({Route::ranked});
  }

  bool is_supported() const { return launch_ != nullptr; }
  void enqueue(const Addresses& at) const override { launch_->enqueue(at); }
  std::string_view implementation() const override {
    return route_ == Route::generated ? "implicit GEMM"
           : route_ == Route::product ? "plain product"
                                      : "cuDNN";
  }
  bool wants_tuning() const override { return !is_settled_; }

  void tune(const Addresses& at) override {
    if (is_settled_) return;
    const cuda::DeviceScope scope(candidates_.device());
    choose(Choice::of(gemm::settle_winner(key_, choice_count, [&] { return race(at).number(); })));
    is_settled_ = true;
  }

 private:
  bool choose(Choice choice) {
    std::unique_ptr<Launch> launch = candidates_.at(choice);
    if (!launch) return false;
    launch_ = std::move(launch);
    route_ = choice.route;
    return true;
  }

  Choice race(const Addresses& at) const {
    std::vector<Choice> choices;
    Launches launches;
    for (const Route route : routes) {
      // Fusing engines are as fast as the others, and save a pass over the result.
      if ((route == Route::ranked || route == Route::plain) && !choices.empty() &&
          choices[0].route == Route::fusing)
        continue;
      for (size_t place = 0; std::unique_ptr<Launch> & launch : candidates_.along({route}, engines_timed)) {
        launch->tune(at);
        choices.push_back({route, place++});
        launches.push_back(std::move(launch));
      }
    }
    if (launches.size() < 2) return {route_};
    const Problem& p = candidates_.problem();
    // Enough runs to dwarf the events' resolution, without dwelling on a long one.
    const double work = static_cast<double>(p.y.size()) * static_cast<double>(p.taps() * p.w.shape(1) + 512);
    const int repeats = static_cast<int>(std::clamp(0x1p35 / work, 1.0, 8.0));
    const auto enqueue_one = [&](size_t candidate, const Addresses& own) {
      launches[candidate]->enqueue(own);
    };
    return choices[gemm::race_on_gpu(launches.size(), repeats, enqueue_one, candidates_.device(), at)];
  }

  Candidates candidates_;
  std::string key_;
  std::unique_ptr<Launch> launch_;
  Route route_ = Route::ranked;
  bool is_settled_ = false;
};

bool runs_on(const Problem& problem, const Target& target) {
  return problem.dtype() != bf16 || target.gpu.sm >= 80;
}

}  // namespace

std::unique_ptr<Launch> prepare_cudnn(const Settings& settings, const loop::Fused& fused,
                                      const Target& target) {
  if (!runs_on({settings, fused}, target)) return nullptr;
  auto launch = std::make_unique<LibraryLaunch>(Candidates(settings, fused, target));
  return launch->is_supported() ? std::move(launch) : nullptr;
}

Launches alternatives(const Settings& settings, const loop::Fused& fused, const Target& target) {
  Launches all;
  if (!runs_on({settings, fused}, target)) return all;
  const Candidates candidates(settings, fused, target);
  for (const Route route : routes)
    std::ranges::move(candidates.along({route}, engines_timed), std::back_inserter(all));
  return all;
}

}  // namespace snug::conv
