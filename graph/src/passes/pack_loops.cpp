#include <algorithm>

#include "fusion/pack.h"
#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

// A loop whose largest operand is smaller than this takes about as long as its launch.
constexpr int64_t brief_traffic = 4_MiB;
// A loop moves to an earlier launch only if that brings few temporary bytes to life sooner.
constexpr int64_t few_bytes_nearby = 1_MiB;
constexpr int64_t few_bytes_far = 64_KiB;
// Looking further back finds little, and would make planning quadratic.
constexpr int packs_to_try = 8;

/// Loops that will run at the position of the first of them.
class Pack {
 public:
  explicit Pack(size_t position) : position_(position) {}

  size_t position() const { return position_; }
  const std::vector<Node>& members() const { return members_; }

  void add(const Node& node, const loop::Loop& loop) {
    members_.push_back(node);
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      touched_[{t.storage().get(), is_output}][t];
    });
    (loop.reduces() ? has_reducing_ : has_elementwise_) = true;
    has_long_ |= is_long(loop);
  }

  bool conflicts_with(const Node& node) const {
    return conflicts(node, [&](const Tensor& t, bool as_output) {
      const auto views = touched_.find({t.storage().get(), as_output});
      return views != touched_.end() && views->second.overlaps(t);
    });
  }

  /// A kernel has the registers of its hungriest member, so a reduction would slow a long elementwise loop
  /// down.
  bool suits(const loop::Loop& loop) const {
    return !(loop.reduces() ? has_elementwise_ : has_reducing_) || !(has_long_ || is_long(loop));
  }

 private:
  static bool is_long(const loop::Loop& loop) { return loop.busiest().traffic(loop.shape) > brief_traffic; }

  size_t position_;
  std::vector<Node> members_;
  /// By storage, and by whether they are outputs.
  std::map<std::pair<const Storage*, bool>, ViewIndex<>> touched_;
  bool has_elementwise_ = false;
  bool has_reducing_ = false;
  bool has_long_ = false;
};

class Packer {
 public:
  explicit Packer(Editor& editor) : editor_(editor), live_(editor.live_bytes()) {}

  void run() {
    editor_.sweep([&](size_t position) {
      if (editor_.loop(position) == nullptr) return;
      Pack* earlier = find_pack(position);
      (earlier != nullptr ? *earlier : packs_.emplace_back(position))
          .add(editor_.node(position), *editor_.loop(position));
      if (earlier != nullptr) editor_.erase(position);
    });
    for (const Pack& pack : packs_) editor_.replace(pack.position(), loop::pack(pack.members()));
  }

 private:
  /// The temporaries that come to life sooner if the loop at `from` runs at `to`.
  std::set<const Storage*> born_sooner(size_t from, size_t to) {
    std::set<const Storage*> born;
    for (const Tensor& t : editor_.node(from).outputs) {
      const Storage* storage = t.storage().get();
      if (!editor_.is_temporary(*storage)) continue;
      if (births_.try_emplace(storage, editor_.lifetime(*storage).value().first).first->second > to)
        born.insert(storage);
    }
    return born;
  }

  /// Counts the memory of the loop at `from` as of `to`, unless that passes the limit.
  bool try_hoist(size_t from, size_t to) {
    const std::set<const Storage*> born = born_sooner(from, to);
    const auto count = [&](int sign) {
      live_.add({to, to}, sign * editor_.workspace(from));
      for (const Storage* storage : born)
        live_.add({to, births_.at(storage) - 1}, sign * arena_bytes(*storage));
    };
    const double most = std::max(editor_.arena_limit(), live_.peak());
    count(1);
    if (live_.peak() > most) {
      count(-1);
      return false;
    }
    for (const Storage* storage : born) births_.at(storage) = to;
    return true;
  }

  /// The earliest of the last few packs that the loop at `position` can join.
  Pack* find_pack(size_t position) {
    int64_t new_bytes = 0;
    for (const Storage* storage : born_sooner(position, position - 1)) new_bytes += storage->bytes();
    auto pack = packs_.end();
    for (; pack != packs_.begin() && packs_.end() - pack < packs_to_try; --pack) {
      // The editor no longer has the members that moved, so each pack on the way is asked about its own.
      const size_t to = std::prev(pack)->position();
      if (new_bytes > (editor_.is_far(position, to) ? few_bytes_far : few_bytes_nearby) ||
          std::prev(pack)->conflicts_with(editor_.node(position)) || !editor_.can_move(position, to)) {
        break;
      }
    }
    for (; pack != packs_.end(); ++pack) {
      if (pack->suits(*editor_.loop(position)) && try_hoist(position, pack->position())) return &*pack;
    }
    return nullptr;
  }

  Editor& editor_;
  /// Unlike the editor, these count the members that moved.
  LiveBytes live_;
  std::unordered_map<const Storage*, size_t> births_;
  std::vector<Pack> packs_;
};

}  // namespace

void pack_loops(Editor& editor) { Packer(editor).run(); }

}  // namespace snug::detail
