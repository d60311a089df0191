// Runs a problem's calls on cuBLASLt, each with the best algorithm known for it.

#include <algorithm>
#include <charconv>

#include "core/lru_cache.h"
#include "cuda/api.h"
#include "gemm/blas_calls.h"
#include "gemm/cuda/lt_matmul.h"
#include "gemm/cuda/race.h"
#include "jit/disk_cache.h"

namespace snug::gemm {
namespace {

constexpr int candidate_count = 8;

/// The disk cache holds the winner's place in the heuristic's list, so that no entry can name an algorithm
/// that does not suit the call.
std::optional<size_t> recorded_winner(const LtMatmul& matmul) {
  const std::string text = jit::read_cached(matmul.key()).value_or("");
  size_t winner = 0;
  const bool is_number = std::from_chars(text.data(), text.data() + text.size(), winner).ec == std::errc{};
  return is_number && winner < matmul.algorithm_count() ? std::optional(winner) : std::nullopt;
}

/// Enough runs to dwarf the events' resolution, without dwelling on a product that is long already.
int repeats_for(const Problem& call) {
  return static_cast<int>(std::clamp(0x1p37 / call.multiply_adds(), 1.0, 16.0));
}

class LtCalls {
 public:
  LtCalls(const BlasCalls& calls, const Target& target)
      : calls_(calls), matmul_(calls.call, target, calls.call.settings.deterministic ? 1 : candidate_count) {
    algorithm_ = matmul_.algorithm_count() > 1 ? recorded_winner(matmul_) : 0;
  }

  bool is_supported() const { return matmul_.algorithm_count() > 0; }
  bool wants_tuning() const { return !algorithm_; }

  void enqueue(const Addresses& at) const {
    for (int64_t i = 0; i < calls_.count(); ++i) {
      matmul_.enqueue(algorithm_.value_or(0), calls_.addresses(at, i), at.workspace, at.stream);
    }
  }

  void tune(const Addresses& at) {
    // A model's layers are all prepared before the first is tuned, so the disk cache comes too late for them.
    static detail::LruCache<size_t> winners(4096);
    if (wants_tuning())
      algorithm_ = *winners.get(matmul_.key(), [&] { return std::make_shared<size_t>(race(at)); });
  }

 private:
  size_t race(const Addresses& at) const {
    const ByRole<void*> operands = calls_.addresses(at, 0);
    const auto enqueue_candidate = [&](size_t candidate, cudaStream_t stream) {
      matmul_.enqueue(candidate, operands, at.workspace, stream);
    };
    const size_t winner =
        fastest_candidate(matmul_.algorithm_count(), repeats_for(calls_.call), enqueue_candidate, at.stream);
    jit::write_cached(matmul_.key(), std::to_string(winner));
    return winner;
  }

  BlasCalls calls_;
  LtMatmul matmul_;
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
