#include "gemm/rivals.h"

#include <algorithm>
#include <charconv>

#include "backend/under_sanitizer.h"
#include "core/lru_cache.h"
#include "jit/disk_cache.h"
#include "jit/named_launch.h"

namespace snug::gemm {
namespace {

/// `find` may give null.
std::optional<size_t> winner_of(const std::string& key, size_t candidates,
                                const std::function<std::shared_ptr<size_t>()>& find) {
  static detail::LruCache<size_t> winners(4096);
  const std::shared_ptr<size_t> winner = winners.get(fmt::format("{} of {}", key, candidates), find);
  return winner ? std::optional(*winner) : std::nullopt;
}

class RivalsLaunch final : public jit::NamedLaunch {
 public:
  RivalsLaunch(std::vector<Rival> rivals, std::string key, const Problem& problem, Device device)
      : rivals_(std::move(rivals)),
        key_(std::move(key)),
        multiply_adds_(problem.multiply_adds()),
        device_(device) {
    const bool may_race = rivals_.size() > 1 && device.is_cuda() && !problem.settings.deterministic;
    winner_ = may_race ? known_winner(key_, rivals_.size()) : 0;
    launch_ = rivals_[winner_.value_or(0)].prepare();
  }

  void enqueue(const Addresses& at) const override { launch_->enqueue(at); }
  std::string_view implementation() const override { return rivals_[winner_.value_or(0)].implementation; }
  bool wants_tuning() const override { return !winner_ || launch_->wants_tuning(); }

  void tune(const Addresses& at) override {
    if (winner_) return launch_->tune(at);
    std::vector<std::shared_ptr<Launch>> all = {launch_};
    while (all.size() < rivals_.size()) all.push_back(rivals_[all.size()].prepare());
    for (const std::shared_ptr<Launch>& each : all) each->tune(at);
    const auto enqueue_one = [&](size_t candidate, const Addresses& own) { all[candidate]->enqueue(own); };
    winner_ = find_winner(key_, all.size(), enqueue_one, multiply_adds_, device_, at);
    launch_ = all[*winner_];
  }

 private:
  std::vector<Rival> rivals_;
  std::string key_;
  double multiply_adds_;
  Device device_;
  std::optional<size_t> winner_;
  std::shared_ptr<Launch> launch_;
};

}  // namespace

std::optional<size_t> known_winner(const std::string& key, size_t candidates) {
  // The disk cache holds the winner's place in the list, so that no entry can name a way that does not suit.
  return winner_of(key, candidates, [&] {
    const std::string text = jit::read_cached(key).value_or("");
    size_t winner = 0;
    const bool is_number = std::from_chars(text.data(), text.data() + text.size(), winner).ec == std::errc{};
    return is_number && winner < candidates ? std::make_shared<size_t>(winner) : nullptr;
  });
}

size_t settle_winner(const std::string& key, size_t candidates, const std::function<size_t()>& race) {
  const auto find = [&] {
    // Times mean nothing under the tool, and a winner on disk would slow later runs.
    if (detail::is_under_sanitizer()) return std::make_shared<size_t>(0);
    const size_t winner = race();
    jit::write_cached(key, std::to_string(winner));
    return std::make_shared<size_t>(winner);
  };
  return winner_of(key, candidates, find).value();
}

size_t find_winner(const std::string& key, size_t candidates, const RunCandidate& enqueue,
                   double multiply_adds, Device gpu, const Addresses& at) {
  // Enough runs to dwarf the events' resolution, without dwelling on a product that is long already.
  const auto repeats = static_cast<int>(std::clamp(0x1p37 / multiply_adds, 1.0, 16.0));
  return settle_winner(key, candidates, [&] { return race_on_gpu(candidates, repeats, enqueue, gpu, at); });
}

std::unique_ptr<Launch> fastest_of(std::vector<Rival> rivals, const std::string& key, const Problem& problem,
                                   const Target& target) {
  std::string whole = fmt::format("{}; {}; {} bytes of workspace on {} as sm_{}", key, problem.str(),
                                  target.workspace, target.gpu.name, target.gpu.sm);
  for (const Rival& rival : rivals) whole += fmt::format("; {}", rival.implementation);
  return std::make_unique<RivalsLaunch>(std::move(rivals), std::move(whole), problem, target.device);
}

#if !SNUG_WITH_CUDA
size_t race_on_gpu(size_t /*count*/, int /*repeats*/, const RunCandidate& /*enqueue*/, Device /*gpu*/,
                   const Addresses& /*at*/) {
  return 0;
}
#endif

}  // namespace snug::gemm
