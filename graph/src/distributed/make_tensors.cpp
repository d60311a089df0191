// Sharding::make shards the large tensors that outlive `create`. The others get rank 0's values.

#include <snug/sharding.h>

#include "distributed/listing.h"

namespace snug {
namespace detail {
namespace {

using SmallStorages = std::vector<std::weak_ptr<Storage>>;

/// Runs ops at once, and notes what they allocate.
class WholeMaker final : public Tracer {
 public:
  explicit WholeMaker(SmallStorages& made) : made_(made) {}

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    std::shared_ptr<Storage> storage = eager().allocate(device, bytes);
    made_.push_back(storage);
    return storage;
  }
  void record(Node node) override { eager().record(std::move(node)); }
  bool defers() const override { return false; }
  void require_values(const Tensor& tensor, std::string_view action) const override {
    eager().require_values(tensor, action);
  }

 private:
  SmallStorages& made_;
};

/// Any large tensor may turn out to be kept. Its nodes hold a stand-in, so that at the end it is alive only
/// if the caller has it; otherwise it was a temporary.
class ShardMaker final : public Lister {
 public:
  ShardMaker(int64_t min_bytes, Shards& shards, SmallStorages& small)
      : min_bytes_(min_bytes), shards_(shards), small_(small) {}

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    // No scalar is sharded, so that a learning rate or a count of steps can always be read and set.
    if (bytes < min_bytes_ || bytes <= itemsize(f64)) return small_.allocate(device, bytes);
    if (device != shards_.world().device()) {
      throw Error(
          fmt::format("Sharding::make: the tensor at {} is on {}, and the world is on {}. Call "
                      "set_default_device(world.device()) first",
                      SourceLine::last_call().str(), device, shards_.world().device()));
    }
    std::shared_ptr<Storage> storage = shards_.add(bytes);
    const std::shared_ptr<Storage>& stand_in = stand_ins_[storage.get()] = Lister::allocate(device, bytes);
    originals_[stand_in.get()] = storage;
    return storage;
  }

  void record(Node node) override {
    transform_operands(node, [&](const Tensor& t) {
      const auto found = stand_ins_.find(t.storage().get());
      return found == stand_ins_.end() ? t : with_storage(t, found->second);
    });
    Lister::record(std::move(node));
  }

  /// Also allocates the shards, so that a rank with no room for them fails before any collective.
  Listing finish() && {
    Listing listing{Recorder::finish(), id_};
    for (Node& node : listing.nodes) {
      transform_operands(node, [&](const Tensor& t) {
        const auto found = originals_.find(t.storage().get());
        if (found == originals_.end() || found->second.expired()) return t;
        Tensor kept = with_storage(t, found->second.lock());
        shards_.shard_of(kept);
        return kept;
      });
    }
    return listing;
  }

 private:
  int64_t min_bytes_;
  Shards& shards_;
  WholeMaker small_;
  std::unordered_map<const Storage*, std::shared_ptr<Storage>> stand_ins_;
  std::unordered_map<const Storage*, std::weak_ptr<Storage>> originals_;
};

}  // namespace
}  // namespace detail

void Sharding::make_tensors(const std::function<void()>& create) const {
  if (world().size() == 1) return create();
  shards_->forget_dropped();
  detail::SmallStorages small;
  detail::Listing listing;
  world().together([&] {
    if (options_.strategy != Strategy::fully_sharded || options_.min_bytes == unlimited) {
      detail::WholeMaker maker(small);
      const detail::TracerScope scope(maker);
      create();
    } else {
      detail::ShardMaker maker(options_.min_bytes, *shards_, small);
      const detail::TracerScope scope(maker);
      create();
      listing = std::move(maker).finish();
    }
  });
  world().together([&] { run_sharded(std::move(listing), *shards_); });

  for (const std::weak_ptr<Storage>& made : small) {
    const std::shared_ptr<Storage> storage = made.lock();
    if (storage && storage->device() == world().device())
      detail::bytes_of(storage).assign(broadcast(detail::bytes_of(storage), world()));
  }
}

}  // namespace snug
