#include <snug/views.h>

#include <algorithm>

#include "ir/editor.h"
#include "loop/pack.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

// A loop whose largest operand is smaller than this takes about as long as its launch.
constexpr int64_t brief_traffic = 4_MiB;
// A loop moves to an earlier launch only if that brings few temporary bytes to life sooner.
constexpr int64_t few_bytes_nearby = 1_MiB;
constexpr int64_t few_bytes_far = 64_KiB;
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
      touched_.emplace(t.storage().get(), Touch{t, is_output});
    });
    (loop.reduces() ? has_reducing_ : has_elementwise_) = true;
    has_long_ |= is_long(loop);
  }

  bool conflicts_with(const Node& node) const {
    bool conflicts = false;
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      const auto [first, last] = touched_.equal_range(t.storage().get());
      conflicts = conflicts || std::any_of(first, last, [&](const auto& entry) {
                    return (is_output || entry.second.is_output) && may_overlap(t, entry.second.tensor);
                  });
    });
    return conflicts;
  }

  /// A kernel has the registers of its hungriest part, so a reduction would slow a long elementwise loop
  /// down.
  bool suits(const loop::Loop& loop) const {
    return !(loop.reduces() ? has_elementwise_ : has_reducing_) || !(has_long_ || is_long(loop));
  }

 private:
  struct Touch {
    Tensor tensor;
    bool is_output;
  };

  static bool is_long(const loop::Loop& loop) { return loop.busiest().traffic(loop.shape) > brief_traffic; }

  size_t position_;
  std::vector<Node> members_;
  std::unordered_multimap<const Storage*, Touch> touched_;
  bool has_elementwise_ = false;
  bool has_reducing_ = false;
  bool has_long_ = false;
};

int64_t new_temporary_bytes(const Editor& editor, size_t position) {
  int64_t bytes = 0;
  for (const Tensor& t : editor.node(position).outputs) {
    const Storage& storage = *t.storage();
    if (editor.is_temporary(storage) && !editor.previous_use(storage, position)) bytes += storage.bytes();
  }
  return bytes;
}

/// The earliest of the last few packs that the loop at `position` can join.
Pack* find_pack(const Editor& editor, size_t position, std::vector<Pack>& packs) {
  const int64_t new_bytes = new_temporary_bytes(editor, position);
  Pack* found = nullptr;
  for (auto pack = packs.rbegin(); pack != packs.rend() && pack - packs.rbegin() < packs_to_try; ++pack) {
    // The editor no longer has the members that moved, so each pack on the way is asked about its own.
    if (new_bytes > (editor.is_far(position, pack->position()) ? few_bytes_far : few_bytes_nearby) ||
        pack->conflicts_with(editor.node(position)) || !editor.can_move(position, pack->position())) {
      break;
    }
    if (pack->suits(*editor.loop(position))) found = &*pack;
  }
  return found;
}

}  // namespace

Ir pack_loops(Ir ir) {
  Editor editor(std::move(ir));
  std::vector<Pack> packs;
  for (size_t position = 0; position < editor.size(); ++position) {
    if (editor.loop(position) == nullptr) continue;
    Pack* earlier = find_pack(editor, position, packs);
    (earlier != nullptr ? *earlier : packs.emplace_back(position))
        .add(editor.node(position), *editor.loop(position));
    if (earlier != nullptr) editor.erase(position);
  }
  for (const Pack& pack : packs) editor.replace(pack.position(), loop::pack(pack.members()));
  return std::move(editor).finish();
}

}  // namespace snug::detail
