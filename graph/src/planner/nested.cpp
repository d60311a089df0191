#include "planner/nested.h"

#include <snug/views.h>

#include <utility>

#include "fusion/heavy_op.h"
#include "passes/passes.h"
#include "planner/cost.h"
#include "planner/offload.h"

namespace snug::detail {
namespace {

using Kind = Repetition::Kind;

// The addresses in a graph are fixed, so a loop on a conditional node copies its slices through a staging
// buffer. An unrolled loop does not, but takes time to record. It may have this many launches, or the larger
// number if it is short, as a scan over a model's layers is: its slices are large.
constexpr int64_t most_unrolled = 4096;
constexpr int64_t short_loop = 256, most_unrolled_if_short = 32'768;
// An iteration of the conditional node runs a chunk of the loop's, to share its cost and that of the copies.
// The staged slices should stay in the L2 cache.
constexpr int64_t chunk_launches = 256;
constexpr int64_t most_staged = 16_MiB;

class Nested final : public Op {
 public:
  static const Nested* of(const Node& node) { return dynamic_cast<const Nested*>(node.op.get()); }

  /// The operand for one of the body's inputs.
  struct Binding {
    bool is_sliced;
    bool is_read;
    bool is_written;
    size_t operand;
  };

  Nested(std::string name, Repetition given, Ir optimized, std::vector<Binding> of_inputs, bool must_unroll)
      : repetition(given),
        body(std::move(optimized)),
        bindings(std::move(of_inputs)),
        name_(std::move(name)),
        must_unroll_(must_unroll) {
    int64_t each = 0, slice_bytes = 0;
    for (const Node& node : body.nodes) {
      each += of(node) != nullptr ? of(node)->launches_ : 1;
      seconds_ += expected_seconds(node);
      has_side_effects_ |= node.op->has_side_effects();
      must_unroll_ |= of(node) != nullptr ? of(node)->must_unroll_ : !obstacle_to_condition(node).empty();
    }
    launches_ = each + 3;
    if (repetition.has_flag()) return;

    const int64_t count = repetition.count;
    seconds_ *= static_cast<double>(count);
    if (must_unroll_ || each <= (count <= short_loop ? most_unrolled_if_short : most_unrolled) / count ||
        count < 4) {
      launches_ = checked_mul(each, count) + 1;
      return;
    }
    for (size_t i = 0; i < bindings.size(); ++i) slice_bytes += bindings[i].is_sliced ? pitch(i) : 0;
    chunk = std::clamp(std::min(chunk_launches / std::max<int64_t>(each, 1),
                                most_staged / std::max<int64_t>(slice_bytes, 1)),
                       int64_t{1}, count / 2);
    // What is left over needs a second copy of the body.
    for (int64_t divisor = chunk; 2 * divisor > chunk; --divisor) {
      if (count % divisor != 0) continue;
      chunk = divisor;
      break;
    }
    staged_ = checked_mul(chunk, slice_bytes);
    launches_ = (chunk + count % chunk) * each + std::ssize(bindings) + 3;
  }

  /// The bytes from one staged slice to the next.
  int64_t pitch(size_t input) const {
    const Storage& slice = *body.inputs[input].storage();
    return round_up(slice.bytes(), slice.alignment());
  }

  /// Whether an iteration has done reading one of the body's inputs when it starts to write another.
  bool reads_before_writing(size_t read, size_t written) const {
    const auto touches = [&](size_t input) {
      return [&storage = body.inputs[input].storage()](const Node& node) {
        return std::ranges::count(joined({node.inputs, node.outputs}), storage, &Tensor::storage) > 0;
      };
    };
    return std::none_of(std::ranges::find_if(body.nodes, touches(written)), body.nodes.end(), touches(read));
  }

  std::string name() const override { return name_; }
  bool has_side_effects() const override { return has_side_effects_; }
  int64_t workspace(const Operands& /*operands*/, const WorkspaceLimits& limits) const override {
    const Usage usage(body, limits);
    return checked_add(most_live_bytes(usage.steps(), usage.bytes()), staged_);
  }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override {
    return {.launches = 1 + seconds_ / launch_seconds, .traffic = 0};
  }
  void reference(const Operands& /*host*/) const override { throw Error(name_ + " runs only inline"); }
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    throw Error(name_ + " runs only inline");
  }

  Repetition repetition;
  Ir body;
  std::vector<Binding> bindings;
  /// For a fixed count: the iterations in a chunk, or 0 if all are unrolled.
  int64_t chunk = 0;

 private:
  std::string name_;
  /// In a graph.
  int64_t launches_ = 0;
  double seconds_ = 0;
  int64_t staged_ = 0;
  bool has_side_effects_ = false;
  bool must_unroll_;
};

/// Appends the nodes for one Nested node.
class Inliner {
 public:
  Inliner(const Node& node, std::vector<Node>& nodes, Appearances& appearances)
      : node_(node), op_(*Nested::of(node)), nodes_(nodes), appearances_(appearances) {
    appearances.add(op_.body);
    for (size_t i = 0; i < op_.bindings.size(); ++i) {
      if (!op_.bindings[i].is_sliced) continue;
      sliced_.push_back(i);
      stacks_.push_back(actual(i));
    }
  }

  static void append(Node node, std::vector<Node>& nodes, Appearances& appearances) {
    if (Nested::of(node) == nullptr) return nodes.push_back(std::move(node));
    Inliner(node, nodes, appearances).run();
  }

  const Tensors& stacks() const { return stacks_; }

  void copy_iterations() {
    inlines_nested_ = false;
    for (int64_t iteration = 0; iteration < op_.repetition.count; ++iteration) {
      Tensors slices;
      for (const Tensor& stack : stacks_) slices.push_back(select(stack, 0, iteration));
      add_body(slices);
    }
  }

 private:
  void run() {
    const auto [kind, count] = op_.repetition;
    if (op_.repetition.has_flag())
      return bracket(op_.repetition, {}, {}, [&](const Tensor& /*progress*/) { add_body({}); });
    const int64_t in_chunks = op_.chunk == 0 ? 0 : count - count % op_.chunk;
    if (in_chunks > 0) add_chunks(in_chunks / op_.chunk);
    if (in_chunks == count) return;
    Tensors rest;
    for (const Tensor& stack : stacks_) rest.push_back(slice(stack, 0, in_chunks, count));
    add_unrolled(count - in_chunks, rest);
  }

  const Tensor& actual(size_t input) const {
    const Nested::Binding& binding = op_.bindings[input];
    return (binding.is_written ? node_.outputs : node_.inputs)[binding.operand];
  }

  Tensor temporary(const std::string& name, const Spec& spec) {
    const Device device = joined({op_.body.nodes[0].inputs, op_.body.nodes[0].outputs})[0].device();
    const nn::Scope as_the_loop(node_.line);
    Tensor made(Storage::symbolic(device, checked_mul(element_count(spec.shape), itemsize(spec.dtype)), 1),
                spec.dtype, Layout::contiguous(spec.shape));
    made.storage()->set_name(name);
    appearances_.add({.inputs = {made}});
    return made;
  }

  /// `first` are the bracket's first inputs.
  void bracket(Repetition repetition, const Tensors& first, const Tensors& slices,
               const std::function<void(const Tensor&)>& inside) {
    Operands operands{first, {temporary("iteration", {{2}, i64})}};
    for_each_addressed(node_, [&](const Tensor& t, bool /*is_output*/) { operands.inputs.push_back(t); });
    const std::string name = repetition.has_flag()
                                 ? op_.name()
                                 : fmt::format("{} of {}{}", op_.name(), repetition.count,
                                               repetition.kind == Kind::counted ? " chunks" : "");
    const std::string label = fmt::format("{} at {}", op_.name(), node_.line.str());
    nodes_.push_back(
        {operands, std::make_shared<Bracket>(name, label, repetition, true, slices), node_.line});
    inside(operands.outputs[0]);
    nodes_.push_back({operands, std::make_shared<Bracket>(name, label, repetition, false), node_.line});
  }

  void add_body(const Tensors& slices) {
    Substitution bound;
    for (size_t i = 0, next = 0; i < op_.bindings.size(); ++i)
      bound.bind(op_.body.inputs[i], op_.bindings[i].is_sliced ? slices[next++] : actual(i));
    for (Node node : op_.body.nodes) {
      transform_operands(node, [&](const Tensor& t) {
        const std::shared_ptr<Storage>& storage = t.storage();
        if (storage->is_addressed() && !bound.is_bound(*storage))
          bound.bind(t, with_storage(t, appearances_.derive(storage, storage->bytes())));
        return bound(t);
      });
      inlines_nested_ ? append(std::move(node), nodes_, appearances_) : nodes_.push_back(std::move(node));
    }
  }

  void add_unrolled(int64_t count, const Tensors& stacks) {
    Tensors slices;
    for (const size_t i : sliced_) slices.push_back(formal_like(op_.body.inputs[i], 1));
    bracket({Kind::unrolled, count}, stacks, slices, [&](const Tensor& /*progress*/) { add_body(slices); });
  }

  void add_chunks(int64_t chunks) {
    bracket({Kind::counted, chunks}, {}, {}, [&](const Tensor& progress) {
      Tensors staged;
      std::vector<Node> stores;
      for (size_t k = 0; k < sliced_.size(); ++k) {
        const Tensor &formal = op_.body.inputs[sliced_[k]], &stack = stacks_[k];
        const int64_t size = itemsize(stack.dtype()), bytes = formal.storage()->bytes(),
                      pitch = op_.pitch(sliced_[k]);
        const int64_t stride = stack.strides()[0] * size;
        const Tensor staging = temporary("staged slices", {{op_.chunk, pitch / size}, stack.dtype()});
        staged.push_back(staging.with_layout(stacked_layout(formal.layout(), op_.chunk, pitch / size)));

        const Nested::Binding& binding = op_.bindings[sliced_[k]];
        const Tensor all(stack.storage(), u8,
                         {{chunks, op_.chunk, bytes},
                          {op_.chunk * stride, stride, 1},
                          (stack.layout().offset - formal.layout().offset) * size});
        const Tensor part(staging.storage(), u8, {{op_.chunk, bytes}, {pitch, 1}, 0});
        if (binding.is_read)
          nodes_.push_back(chunk_copy(progress, all, part, /*to_staging=*/true, node_.line));
        if (binding.is_written)
          stores.push_back(chunk_copy(progress, all, part, /*to_staging=*/false, node_.line));
      }
      add_unrolled(op_.chunk, staged);
      nodes_.insert(nodes_.end(), stores.begin(), stores.end());
    });
  }

  const Node& node_;
  const Nested& op_;
  std::vector<Node>& nodes_;
  Appearances& appearances_;
  /// The body's inputs that are slices, and their stacks.
  std::vector<size_t> sliced_;
  Tensors stacks_;
  bool inlines_nested_ = true;
};

/// Gives `node` the `actuals` that the body uses, and leaves the body those of its inputs. The first `slices`
/// of them are stacks.
std::vector<Nested::Binding> bind_body(Ir& body, const Tensors& actuals, size_t slices, size_t updatable,
                                       Node& node) {
  const Tensors formals = std::exchange(body.inputs, {});
  StorageSet read, written;
  for (const Node& each : body.nodes)
    for_each_addressed(each, [&](const Tensor& t, bool is_output) {
      (is_output ? written : read).insert(t.storage().get());
    });
  std::vector<Nested::Binding> bindings;
  for (size_t i = 0; i < formals.size(); ++i) {
    const bool is_sliced = i < slices, is_written = written.contains(formals[i].storage().get());
    // A slice that is filled is read only afterwards.
    const bool is_read = is_sliced && is_written ? i < updatable : read.contains(formals[i].storage().get());
    if (!is_read && !is_written) continue;
    body.inputs.push_back(formals[i]);
    bindings.push_back({is_sliced, is_read, is_written, (is_written ? node.outputs : node.inputs).size()});
    if (is_read) node.inputs.push_back(actuals[i]);
    if (is_written) node.outputs.push_back(actuals[i]);
  }
  return bindings;
}

}  // namespace

Node nested_node(std::string name, Repetition repetition, const Tensor& flag, Body body,
                 const std::function<Ir(Ir)>& optimize) {
  Tensors views;
  for (const Node& node : body.nodes)
    for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) { views.push_back(t); });
  const Captures captures(views, body.trace);
  for (Node& node : body.nodes) transform_operands(node, std::cref(captures));
  Ir ir = optimize({.inputs = joined({body.slices, captures.formals()}), .nodes = std::move(body.nodes)});

  Node node{.line = SourceLine::last_call()};
  if (flag.defined()) node.inputs.push_back(flag);
  auto bindings =
      bind_body(ir, joined({body.stacks, captures.actuals()}), body.slices.size(), body.updatable, node);
  node.op = std::make_shared<Nested>(std::move(name), repetition, std::move(ir), std::move(bindings),
                                     /*must_unroll=*/false);
  return node;
}

Node unrolled_node(std::string name, int64_t count, Ir body, const Tensors& stacks, const Tensors& captures,
                   SourceLine line) {
  Node node{.line = line};
  auto bindings = bind_body(body, joined({stacks, captures}), stacks.size(), stacks.size(), node);
  node.op = std::make_shared<Nested>(std::move(name), Repetition{Kind::counted, count}, std::move(body),
                                     std::move(bindings), /*must_unroll=*/true);
  return node;
}

Ir with_stacks_in_place(Ir ir) {
  if (std::ranges::none_of(ir.nodes, Nested::of)) return ir;
  const Usage usage(ir, {});
  const auto is_whole_temporary = [&](const Tensor& t) {
    return usage.bytes()[usage.value_of(t)] > 0 && covers_storage(t);
  };
  const auto users = [&](const Tensor& t) -> const std::vector<size_t>& {
    return usage.values()[usage.value_of(t)].users;
  };
  Substitution renamed;
  for (size_t position = 0; position < ir.nodes.size(); ++position) {
    Node& node = ir.nodes[position];
    const Nested* const op = Nested::of(node);
    std::vector<size_t> dying;
    for (size_t i = 0; op != nullptr && i < op->bindings.size(); ++i) {
      if (!op->bindings[i].is_sliced || op->bindings[i].is_written) continue;
      const Tensor& stack = node.inputs[op->bindings[i].operand];
      if (is_whole_temporary(stack) && users(stack).back() == position &&
          std::ranges::count(joined({node.inputs, node.outputs}), stack.storage(), &Tensor::storage) == 1)
        dying.push_back(i);
    }
    for (size_t i = 0; !dying.empty() && i < op->bindings.size(); ++i) {
      if (!op->bindings[i].is_sliced || !op->bindings[i].is_written) continue;
      const Tensor& filled = node.outputs[op->bindings[i].operand];
      const auto stack_of = [&](size_t input) { return node.inputs[op->bindings[input].operand]; };
      const auto makes_room = [&](size_t input) {
        return stack_of(input).dtype() == filled.dtype() && stack_of(input).layout() == filled.layout() &&
               op->reads_before_writing(input, i);
      };
      const auto found = std::ranges::find_if(dying, makes_room);
      if (found == dying.end() || !is_whole_temporary(filled) || users(filled).front() != position) continue;
      renamed.bind(filled, renamed(stack_of(*found)));
      dying.erase(found);
    }
    transform_operands(node, std::cref(renamed));
  }
  return ir;
}

Ir with_short_scans_unrolled(Ir ir, Appearances& appearances) {
  StorageSet stacks;
  for (Node& node : std::exchange(ir.nodes, {})) {
    const Nested* const op = Nested::of(node);
    if (op != nullptr && !op->repetition.has_flag() && op->chunk == 0 && op->repetition.count <= short_loop) {
      Inliner inliner(node, ir.nodes, appearances);
      inliner.copy_iterations();
      for (const Tensor& stack : inliner.stacks()) {
        if (!is_state(*stack.storage())) stacks.insert(stack.storage().get());
      }
    } else {
      ir.nodes.push_back(std::move(node));
    }
  }
  for (const Tensor& t : joined({ir.inputs, ir.outputs})) stacks.erase(t.storage().get());
  separate_slices(ir, stacks, appearances);
  // A body reads early what it does not write itself, which only the fence of its bracket made safe.
  StorageSet written;
  for (const Node& node : ir.nodes) {
    for (const Tensor& t : node.outputs) written.insert(t.storage().get());
  }
  for (Node& node : ir.nodes) {
    std::optional<loop::Fused> fused = loop::Fused::of(node);
    if (!fused || !fused->is_constant) continue;
    fused->is_constant =
        has_constant_matrix(node, [&](const Tensor& t) { return written.contains(t.storage().get()); });
    if (!fused->is_constant) node = fused->to_node();
  }
  return ir;
}

Ir with_bodies_inline(Ir ir, Appearances& appearances) {
  if (std::ranges::none_of(ir.nodes, Nested::of)) return ir;
  for (Node& node : std::exchange(ir.nodes, {})) Inliner::append(std::move(node), ir.nodes, appearances);
  return ir;
}

}  // namespace snug::detail
