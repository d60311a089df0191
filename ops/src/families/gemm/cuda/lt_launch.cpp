// Runs a problem's calls on cuBLASLt, each with the best algorithm known for it.

#include <algorithm>
#include <charconv>

#include "backend/under_sanitizer.h"
#include "core/lru_cache.h"
#include "cuda/api.h"
#include "cuda/room.h"
#include "gemm/blas_calls.h"
#include "gemm/cuda/lt_matmul.h"
#include "gemm/cuda/race.h"
#include "gemm/tiled.h"
#include "jit/disk_cache.h"

namespace snug::gemm {
namespace {

constexpr int candidate_count = 8;

/// The disk cache holds the winner's place in the heuristic's list, so that no entry can name an algorithm
/// that does not suit the call.
std::shared_ptr<size_t> recorded_winner(const LtMatmul& matmul, size_t candidates) {
  const std::string text = jit::read_cached(matmul.key()).value_or("");
  size_t winner = 0;
  const bool is_number = std::from_chars(text.data(), text.data() + text.size(), winner).ec == std::errc{};
  return is_number && winner < candidates ? std::make_shared<size_t>(winner) : nullptr;
}

detail::LruCache<size_t>& winners() {
  static detail::LruCache<size_t> all(4096);
  return all;
}

/// The winner that this process has used, or else what `find` gives, which may be null. So all its launches
/// of one problem agree, whatever other processes write to the disk cache, and that is read once.
template <class Find>
std::optional<size_t> winner_of(const LtMatmul& matmul, size_t candidates, Find find) {
  const std::shared_ptr<size_t> winner =
      winners().get(fmt::format("{} of {}", matmul.key(), candidates), find);
  return winner ? std::optional(*winner) : std::nullopt;
}

/// Enough runs to dwarf the events' resolution, without dwelling on a product that is long already.
int repeats_for(const Problem& call) {
  return static_cast<int>(std::clamp(0x1p37 / call.multiply_adds(), 1.0, 16.0));
}

/// The candidates are the library's algorithms and then, for a small product, our own kernel.
class LtCalls {
 public:
  LtCalls(const BlasCalls& calls, const Target& target)
      : calls_(calls),
        target_(target),
        matmul_(calls.call, target, calls.call.settings.deterministic ? 1 : candidate_count) {
    const bool has_own = is_supported() && !calls.call.settings.deterministic && calls.count() == 1 &&
                         calls.start == ByRole<int64_t>{} && is_small(calls.call);
    candidates_ = matmul_.algorithm_count() + (has_own ? 1 : 0);
    algorithm_ = candidates_ > 1
                     ? winner_of(matmul_, candidates_, [&] { return recorded_winner(matmul_, candidates_); })
                     : 0;
    if (algorithm_) compile(*algorithm_);
  }

  bool is_supported() const { return matmul_.algorithm_count() > 0; }
  bool wants_tuning() const { return !algorithm_; }

  void enqueue(const Addresses& at) const {
    for (int64_t i = 0; i < calls_.count(); ++i) {
      enqueue(algorithm_.value_or(0), at, i);
    }
  }

  void tune(const Addresses& at) {
    if (!wants_tuning()) return;
    compile(candidates_ - 1);
    algorithm_ = winner_of(matmul_, candidates_, [&] { return std::make_shared<size_t>(race(at)); });
  }

 private:
  bool is_own(size_t candidate) const { return candidate == matmul_.algorithm_count(); }

  void compile(size_t candidate) {
    if (is_supported() && is_own(candidate)) own_ = prepare_small(calls_.call, target_);
  }

  void enqueue(size_t candidate, const Addresses& at, int64_t call) const {
    if (is_own(candidate)) return own_->enqueue(at);
    matmul_.enqueue(candidate, calls_.addresses(at, call), at.workspace, at.stream);
  }

  size_t race(Addresses at) const {
    // Times mean nothing under the tool, and a winner on disk would slow later runs.
    if (detail::is_under_sanitizer()) return 0;
    const auto enqueue_candidate = [&](size_t candidate, cudaStream_t stream) {
      at.stream = stream;
      enqueue(candidate, at, 0);
    };
    const size_t winner = cuda::with_room(target_.device, "timing a product", [&, stream = at.stream] {
      return fastest_candidate(candidates_, repeats_for(calls_.call), enqueue_candidate, target_.device,
                               stream);
    });
    jit::write_cached(matmul_.key(), std::to_string(winner));
    return winner;
  }

  BlasCalls calls_;
  Target target_;
  LtMatmul matmul_;
  std::unique_ptr<Launch> own_;
  size_t candidates_ = 0;
  /// Empty while the heuristic's first choice is only a guess.
  std::optional<size_t> algorithm_;
};

class LtLaunch final : public Launch {
 public:
  LtLaunch(std::vector<LtCalls> parts, Device device) : parts_(std::move(parts)), device_(device) {}

  void enqueue(const Addresses& at) const override {
    const cuda::DeviceScope scope(device_);
    for (const LtCalls& part : parts_) part.enqueue(at);
  }

  bool wants_tuning() const override { return std::ranges::any_of(parts_, &LtCalls::wants_tuning); }

  void tune(const Addresses& at) override {
    const cuda::DeviceScope scope(device_);
    for (LtCalls& part : parts_) part.tune(at);
  }

 private:
  std::vector<LtCalls> parts_;
  Device device_;
};

}  // namespace

std::unique_ptr<Launch> prepare_cublaslt(const std::vector<BlasCalls>& calls, const Target& target) {
  constexpr int first_sm_with_bf16 = 80;
  if (!target.device.is_cuda()) return nullptr;
  if (calls[0].call[left].dtype == bf16 && target.gpu.sm < first_sm_with_bf16) return nullptr;

  const cuda::DeviceScope scope(target.device);
  std::vector<LtCalls> parts;
  for (const BlasCalls& part : calls) {
    if (!parts.emplace_back(part, target).is_supported()) return nullptr;
  }
  return std::make_unique<LtLaunch>(std::move(parts), target.device);
}

}  // namespace snug::gemm
