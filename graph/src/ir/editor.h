#pragma once

#include <memory_resource>
#include <set>

#include "ir/live_bytes.h"
#include "ir/view_index.h"
#include "loop/loop.h"

namespace snug::detail {

/// An Ir while passes change it. Nodes keep their positions, and it knows at all times who touches each
/// storage.
class Editor {
 public:
  using Positions = std::pmr::set<size_t>;

  explicit Editor(Ir ir);
  Ir finish() &&;
  /// A copy of the Ir as it stands.
  Ir current() const;

  size_t size() const { return entries_.size(); }
  bool has_node(size_t position) const { return entries_[position].node.op != nullptr; }
  const Node& node(size_t position) const { return entries_[position].node; }
  /// Null unless there is a loop at that position.
  const loop::Loop* loop(size_t position) const;
  /// The same, and only if it does not reduce.
  const loop::Loop* elementwise(size_t position) const;

  /// Calls `visit` for the position of each node, in order. Loops that it asks for are valid only during that
  /// call, which keeps a large step's from filling the cache.
  void sweep(const std::function<void(size_t position)>& visit);

  void replace(size_t position, Node node);
  void erase(size_t position) { replace(position, {}); }
  /// If the node is a loop with some needed output, removes the others.
  void drop_unneeded_outputs(size_t position);
  /// Calls `edit`, and undoes its changes if they raise the peak past the arena's limit. References to nodes
  /// and loops are then valid again. Returns whether the changes stay.
  bool try_edit(const std::function<void()>& edit);

  double arena_limit() const { return ir_.arena_limit; }
  void set_arena_limit(double bytes) { ir_.arena_limit = bytes; }
  const LiveBytes& live_bytes();
  int64_t workspace(size_t position) const;
  /// The bytes of the temporaries that would stay alive across heavy work, only for the node at `from` to
  /// read them at `to`. The node at `busy` counts as heavy too.
  int64_t bytes_held(size_t from, size_t to, size_t busy = 0) const;

  /// Whether nothing outside the step sees it.
  bool is_temporary(const Storage& storage) const {
    return storage.trace() != 0 && !inputs_.contains(&storage) && !outputs_.contains(&storage);
  }
  /// Whether it is state or an input.
  bool has_values_at_start(const Storage& storage) const {
    return is_state(storage) || inputs_.contains(&storage);
  }
  const Positions& readers(const Storage& storage) const { return uses(storage).readers.positions; }
  const Positions& writers(const Storage& storage) const { return uses(storage).writers.positions; }
  bool is_read_by_loops_only(const Storage& storage) const { return uses(storage).heavy_reads == 0; }
  /// Empty if no node touches it.
  std::optional<Lifetime> lifetime(const Storage& storage) const;
  /// The nearest node after, or before, `position` that touches the storage.
  std::optional<size_t> next_use(const Storage& storage, size_t position) const;
  std::optional<size_t> previous_use(const Storage& storage, size_t position) const;
  /// Whether a later node, or the caller, may see what the storage holds after `position`.
  bool is_needed_after(const Storage& storage, size_t position) const {
    return !is_temporary(storage) || next_use(storage, position).has_value();
  }

  /// Whether a node strictly between the two positions writes to part of `t`.
  bool is_written_between(const Tensor& t, size_t a, size_t b) const;
  bool is_read_between(const Tensor& t, size_t a, size_t b) const { return overlaps_between(t, false, a, b); }
  /// Whether the node at `from` does not depend on those between it and `to`, nor they on it.
  bool can_move(size_t from, size_t to) const;
  /// Whether there was, when the sweep began, an op other than a loop between the two. Such ops do a step's
  /// heavy work, so moving a node across one keeps its tensors alive for long.
  bool is_far(size_t a, size_t b) const;

 private:
  struct Entry {
    Node node;
    bool is_heavy = false;
    /// Made when a pass first asks for it, as most nodes are left alone.
    mutable std::unique_ptr<const loop::Loop> loop;
  };
  struct Users {
    Positions positions;
    /// Made when there are too many to look at each.
    mutable std::unique_ptr<ViewIndex<Positions>> by_view;
  };
  struct Uses {
    explicit Uses(std::pmr::memory_resource* memory)
        : readers{Positions(memory)}, writers{Positions(memory)} {}

    Users readers;
    Users writers;
    int64_t heavy_reads = 0;
    /// As `live_` has it.
    std::optional<Lifetime> life;
  };

  Entry exchange(size_t position, Entry entry);
  void note_uses(size_t position, bool is_added);
  void count_life(const Storage& storage);
  const Uses& uses(const Storage& storage) const;
  bool overlaps_between(const Tensor& t, bool among_outputs, size_t a, size_t b) const;

  Ir ir_;
  std::vector<Entry> entries_;
  /// The entries whose loops were made since `sweep` last dropped them.
  mutable std::vector<size_t> with_loops_;
  std::vector<size_t> heavy_ops_before_;
  StorageSet inputs_;
  StorageSet outputs_;
  /// Lays out the uses in the order of the nodes. Strewn over the heap, a large step's would miss the cache.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Storage*, Uses> uses_{&memory_};
  /// Made when a pass first asks for it.
  std::optional<LiveBytes> live_;
  /// What was replaced during `try_edit`.
  std::optional<std::vector<std::pair<size_t, Entry>>> undo_;
};

}  // namespace snug::detail
