#pragma once

#include <unordered_set>

#include "core/tracer.h"
#include "ir/ir.h"
#include "ir/use_counts.h"

namespace snug::detail {

/// A node that says something to `run_sharded`, and never runs itself.
class Marker : public Op {
 public:
  void reference(const Operands& /*host*/) const final { refuse(); }
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const final {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const { throw Error(name() + " is only a marker"); }
};

/// Where a forward pass turns into a backward one, or that ends. Gathered weights are not kept across it.
struct PassBoundary final : Marker {
  std::string name() const override { return "the end of a pass"; }
  bool has_side_effects() const override { return true; }
};

/// Sums one rank's gradient of `tensor` with the others'.
struct GradientSum final : Marker {
  explicit GradientSum(Tensor differentiated) : tensor(std::move(differentiated)) {}
  std::string name() const override { return "the sum of a gradient"; }

  Tensor tensor;
};

/// The ops of a function of sharded tensors, as if those were whole.
struct Listing {
  /// The trace of its temporaries.
  uint64_t trace;
  std::vector<Node> nodes;
  std::vector<Tensor> outputs;
  /// The storages whose values differ between ranks from the start.
  std::unordered_set<const Storage*> local;
};

/// Lists ops, to be run later by the tracer that was current when it was made.
class Lister : public Tracer {
 public:
  Lister();

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override;
  void record(Node node) override { listing_.nodes.push_back(std::move(node)); }
  bool defers() const override { return true; }
  void require_values(const Tensor& tensor, std::string_view action) const override;
  int64_t count_use(const Tensor& counter) override;

 protected:
  /// Lists the writes that advance the counters, unless the outer tracer will make them.
  void advance_counters();

  Listing listing_;

 private:
  Tracer& outer_;
  UseCounts uses_;
};

/// Drops the nodes whose results nothing reads, which would otherwise cost gathers.
void remove_unused(Listing& listing);

}  // namespace snug::detail
