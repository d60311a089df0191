// Tensor cores want the channels of an image last in memory, and networks are written with them first. So a
// storage that such an op touches gets a twin with its channels last, and that spreads through the loops that
// touch it, to the storages that they touch. Those nodes then use the twins, as may a product that reads one.
// Any other node, and the caller, still see the original, which is copied from its twin or to it only when
// one of them is out of date.

#include <snug/views.h>

#include <algorithm>
#include <queue>
#include <utility>

#include "core/storage.h"
#include "image_op.h"
#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Loop;

/// A storage as a contiguous array of (images, channels, positions).
struct Images {
  DType dtype;
  int64_t channels;
  int64_t positions;

  static Images of(const Tensor& t) { return {t.dtype(), t.shape(1), t.shape(2) * t.shape(3)}; }
  bool has_two_layouts() const { return channels > 1 && positions > 1; }
  int64_t image_size() const { return channels * positions; }

  /// Splits the axes along which `access`, an operand of `loop`, runs from one channel or image into the
  /// next.
  void split_axes(Loop& loop, const Access& access) const {
    for (const int64_t bound : {positions, image_size()}) {
      for (size_t axis = 0; axis < loop.shape.size(); ++axis) {
        const int64_t stride = std::abs(access.strides[axis]);
        const int64_t inner = stride != 0 && bound % stride == 0 ? bound / stride : 0;
        if (inner > 1 && loop.shape[axis] > inner && loop.shape[axis] % inner == 0)
          loop.split_axis(axis, inner);
      }
    }
  }

  /// The same elements if channels are last. Empty if strides cannot say that.
  std::optional<Layout> channels_last(const Tensor& t) const {
    Layout layout = t.layout();
    // Its parts that move along positions alone, and along channels alone.
    Layout position{t.shape(), Strides(t.ndim()), layout.offset % positions};
    Layout channel{t.shape(), Strides(t.ndim()), layout.offset / positions % channels};
    for (int64_t axis = 0; axis < t.ndim(); ++axis) {
      int64_t& stride = layout.strides[axis];
      if (t.shape(axis) == 1 || stride % image_size() == 0) continue;
      if (stride % positions == 0) {
        stride = channel.strides[axis] = stride / positions;
      } else {
        position.strides[axis] = std::exchange(stride, checked_mul(stride, channels));
      }
    }
    const auto is_within = [](const Layout& part, int64_t size) {
      return part.lowest() >= 0 && part.lowest() + part.span() <= size;
    };
    if (t.dtype() != dtype || !is_within(position, positions) || !is_within(channel, channels)) return {};
    layout.offset += position.offset * (channels - 1) - channel.offset * (positions - 1);
    return layout;
  }

  /// How `other` is made of images, if its channels are those of `own` in a loop whose axes were split for
  /// it.
  std::optional<Images> line_up(const Access& own, const Tensor& other) const {
    const int64_t elements = other.storage()->bytes() / itemsize(other.dtype());
    int64_t narrowest = elements, between_channels = elements, between_images = elements;
    for (size_t axis = 0; axis < other.shape().size(); ++axis) {
      const int64_t stride = std::abs(other.strides()[axis]);
      if (stride == 0 || other.shape()[axis] == 1) continue;
      // The axes that a gather indexes come after the loop's own.
      const bool is_indexed = axis >= own.strides.size();
      const bool is_image =
          is_indexed ? stride > between_channels : std::abs(own.strides[axis]) >= image_size();
      const bool is_channel = !is_indexed && std::abs(own.strides[axis]) >= positions;
      int64_t& least = is_image ? between_images : is_channel ? between_channels : narrowest;
      least = std::min(least, stride);
    }
    if (narrowest >= between_channels || between_channels >= between_images ||
        between_images % between_channels != 0 || elements % between_images != 0) {
      return {};
    }
    return Images{other.dtype(), between_images / between_channels, between_channels};
  }
};

struct Twins {
  Images images;
  /// The original, and the one with its channels last.
  std::array<std::shared_ptr<Storage>, 2> storages;
  /// For each, whether the other has newer values.
  std::array<bool, 2> is_stale{};
  /// The chosen nodes that touch it.
  std::set<size_t> users;
};

/// Whether an operand of an image op has a layout to choose. An epilogue's bias, say, has none.
bool is_images(const Tensor& t) { return t.storage()->is_addressed() && unbroadcast(t).size() == t.size(); }

/// Without its epilogue. Empty unless the node has that kind of op, with its channels first.
std::optional<Node> image_op_of(const Node& node) {
  if (loop::HeavyOp::of(node) == nullptr || node.outputs[0].ndim() != 4) return {};
  Node core = loop::Fused::of(node).value().core;
  const auto is_contiguous = [](const Tensor& t) { return t.is_contiguous(); };
  bool is_suited = dynamic_cast<const ImageOp*>(core.op.get()) != nullptr &&
                   std::ranges::all_of(core.inputs, is_contiguous);
  for_each_addressed(
      node, [&](const Tensor& t, bool /*is_output*/) { is_suited &= !is_images(t) || t.is_contiguous(); });
  if (!is_suited) return {};
  return core;
}

std::vector<Access*> addressed_operands(Loop& loop) {
  std::vector<Access*> operands;
  for (auto* accesses : {&loop.inputs, &loop.outputs}) {
    for (Access& access : *accesses) {
      if (access.storage->is_addressed()) operands.push_back(&access);
    }
  }
  return operands;
}

class LayoutChoice {
 public:
  LayoutChoice(Ir ir, uint64_t trace) : editor_(std::move(ir)), trace_(trace), is_chosen_(editor_.size()) {}

  Ir run() && {
    for (size_t position = 0; position < editor_.size(); ++position) {
      if (wants_channels_last(editor_.node(position)) || is_given_channels_last(position))
        choose(position, nullptr);
    }
    for (; !frontier_.empty(); frontier_.pop()) {
      const Storage* storage = frontier_.front();
      for (const size_t position : editor_.writers(*storage)) choose(position, storage);
      for (const size_t position : editor_.readers(*storage)) choose(position, storage);
    }
    for (size_t position = 0; position < editor_.size(); ++position) {
      if (!is_chosen_[position]) {
        let_product_read_twins(position);
        continue;
      }
      for_each_addressed(editor_.node(position), [&](const Tensor& t, bool /*is_output*/) {
        if (Twins* twins = twins_of(*t.storage())) twins->users.insert(position);
      });
    }
    for (size_t position = 0; position < editor_.size(); ++position) rewrite(position);
    Ir ir = std::move(editor_).finish();
    ir.nodes = std::move(nodes_);
    return ir;
  }

 private:
  Twins* twins_of(const Storage& storage) const {
    const auto found = twins_.find(&storage);
    return found != twins_.end() ? found->second.get() : nullptr;
  }

  bool has_values_at_start(const Storage& storage) const {
    return !editor_.is_temporary(storage) && editor_.has_values_at_start(storage);
  }
  /// Loops leave such a storage as it is, since a twin would have to be copied both ways.
  bool is_updated(const Storage& storage) const {
    return !editor_.writers(storage).empty() && has_values_at_start(storage);
  }

  /// Whether an image op reads what a loop has only just transposed to channels first, as after a norm or a
  /// product over the channels.
  bool is_given_channels_last(size_t position) const {
    const std::optional<Node> core = image_op_of(editor_.node(position));
    return core && std::ranges::any_of(core->inputs, [&](const Tensor& t) {
             const Editor::Positions& writers = editor_.writers(*t.storage());
             const Loop* writer = writers.size() == 1 ? editor_.elementwise(*writers.begin()) : nullptr;
             if (writer == nullptr || !editor_.is_temporary(*t.storage()) || !Images::of(t).has_two_layouts())
               return false;
             Loop loop = *writer;
             Images::of(t).split_axes(loop, loop.outputs[0]);
             std::erase_if(loop.inputs,
                           [&](const Access& input) { return input.traffic(loop.shape) < t.size(); });
             return !loop.inputs.empty() && std::ranges::all_of(loop.inputs, [&](const Access& input) {
               const std::optional<size_t> axis = input.fastest_axis();
               return axis && loop.outputs[0].strides[*axis] == Images::of(t).positions;
             });
           });
  }

  std::shared_ptr<Storage> new_storage(const Storage& like, int64_t bytes) const {
    // Reports show a storage at the line of the latest call before it was made.
    const SourceLine caller = SourceLine::last_call();
    const CallSite as_the_original(like.line().file, like.line().line);
    std::shared_ptr<Storage> storage = Storage::symbolic(like.device(), bytes, trace_);
    const CallSite as_before(caller.file, caller.line);
    return storage;
  }

  void add_twin(const Tensor& view, const Images& images) {
    const Storage& storage = *view.storage();
    const bool is_temporary = editor_.is_temporary(storage);
    // Of the caller's storage, a view may be a very small part.
    if (twins_.contains(&storage) || !images.has_two_layouts() || (!is_temporary && !covers_storage(view)) ||
        storage.bytes() % (images.image_size() * itemsize(images.dtype)) != 0 ||
        !images.channels_last(view)) {
      return;
    }
    const auto twins = std::make_shared<Twins>(Twins{images,
                                                     {view.storage(), new_storage(storage, storage.bytes())},
                                                     {false, has_values_at_start(storage)}});
    for (const std::shared_ptr<Storage>& either : twins->storages) twins_[either.get()] = twins;
    if (is_temporary) frontier_.push(&storage);
  }

  /// Lets a node use twins, and gives them to its operands. A loop lines those up with its view of `from`.
  void choose(size_t position, const Storage* from) {
    if (is_chosen_[position]) return;
    if (image_op_of(editor_.node(position))) {
      is_chosen_[position] = true;
      for_each_addressed(editor_.node(position), [&](const Tensor& t, bool /*is_output*/) {
        if (is_images(t)) add_twin(t, Images::of(t));
      });
    } else if (editor_.loop(position) != nullptr) {
      Loop loop = *editor_.loop(position);
      const std::vector<Access*> operands = addressed_operands(loop);
      const auto own =
          std::ranges::find(operands, from, [](Access* access) { return access->storage.get(); });
      if (own == operands.end()) return;
      const Images& images = twins_of(*from)->images;
      images.split_axes(loop, **own);
      if (!images.channels_last((*own)->tensor(loop.shape))) return;
      is_chosen_[position] = true;
      for (const Access* other : operands) {
        const std::optional<Images> lined_up = images.line_up(**own, other->tensor(loop.shape));
        // A gather may read very little of the caller's table.
        if (!lined_up || is_updated(*other->storage) ||
            (other->indexed && !editor_.is_temporary(*other->storage)))
          continue;
        lined_up->split_axes(loop, *other);
        add_twin(other->tensor(loop.shape), *lined_up);
      }
    }
  }

  /// A product that alone reads an image, as a matrix of its pixels, can as well read the transpose.
  void let_product_read_twins(size_t position) {
    const Node& given = editor_.node(position);
    const loop::HeavyOp* op = loop::HeavyOp::of(given);
    if (op == nullptr || !op->takes_any_strides()) return;
    for (size_t i = 0; i < given.inputs.size(); ++i) {
      const Storage& storage = *given.inputs[i].storage();
      const std::optional<Tensor> moved = in_twin(given.inputs[i]);
      if (!moved || op->is_addend(i) || !editor_.is_temporary(storage) || editor_.readers(storage).size() > 1)
        continue;
      Node tried = products_.contains(position) ? products_.at(position) : given;
      tried.inputs[i] = *moved;
      if (op->better_layout(tried, i)) continue;
      products_[position] = std::move(tried);
      twins_of(storage)->users.insert(position);
    }
  }

  std::optional<Tensor> in_twin(const Tensor& t) const {
    const Twins* twins = twins_of(*t.storage());
    std::optional<Layout> layout = twins != nullptr ? twins->images.channels_last(t) : std::nullopt;
    if (!layout) return {};
    return Tensor(twins->storages[1], t.dtype(), std::move(*layout));
  }

  void rewrite(size_t position) {
    const Node& node = editor_.node(position);
    if (!is_chosen_[position]) {
      emit(products_.contains(position) ? products_.at(position) : node);
    } else if (const Loop* loop = editor_.loop(position)) {
      emit(with_twins(*loop, node.line));
    } else {
      emit_image_op(node);
    }
    // The caller gets the original.
    for (const Tensor& t : node.outputs) {
      const Storage& storage = *t.storage();
      if (!editor_.is_temporary(storage) && *editor_.writers(storage).rbegin() == position)
        update(storage, node.line);
    }
  }

  Node with_twins(Loop loop, SourceLine line) const {
    // A plain elementwise loop can transpose as it goes, so a twin that only it would use is not worth a
    // copy.
    const bool transposes = !loop.reduces() && std::ranges::none_of(loop.inputs, [](const Access& a) {
      return a.indexed.has_value();
    });
    const size_t axes = loop.shape.size();
    std::set<const Storage*> moved;
    for (const Access* access : addressed_operands(loop)) {
      const Twins* twins = twins_of(*access->storage);
      if (twins == nullptr || is_updated(*access->storage) || (transposes && twins->users.size() == 1))
        continue;
      twins->images.split_axes(loop, *access);
      moved.insert(access->storage.get());
    }
    if (loop.shape.size() != axes) loop.plain_reference = nullptr;
    Node node = loop.to_node(line);
    // A node that wrote to both an original and its twin would leave neither up to date.
    for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) {
      if (!in_twin(t)) moved.erase(t.storage().get());
    });
    transform_operands(
        node, [&](const Tensor& t) { return moved.contains(t.storage().get()) ? in_twin(t).value() : t; });
    return node;
  }

  /// An operand that does not lie packed in a twin passes through a copy of its own.
  void emit_image_op(const Node& given) {
    Node node = given;
    transform_operands(node, [&](const Tensor& t) {
      if (!is_images(t) || !Images::of(t).has_two_layouts()) return t;
      if (const auto moved = in_twin(t); moved && moveaxis(*moved, 1, -1).is_contiguous()) return *moved;
      const Layout packed = Images::of(t).channels_last(t.with_layout(Layout::contiguous(t.shape()))).value();
      return Tensor(new_storage(*t.storage(), t.nbytes()), t.dtype(), packed);
    });
    const auto copy_if_own = [&](const Tensor& own, const Tensor& t, bool is_output) {
      if (own.storage() == t.storage() || twins_.contains(own.storage().get())) return;
      emit(transfer_node(is_output ? t : own, is_output ? own : t, /*adds=*/false, node.line));
    };
    for (size_t i = 0; i < node.inputs.size(); ++i) copy_if_own(node.inputs[i], given.inputs[i], false);
    emit(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) copy_if_own(node.outputs[i], given.outputs[i], true);
  }

  void emit(const Node& node) {
    for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) { update(*t.storage(), node.line); });
    nodes_.push_back(node);
    for (const Tensor& t : node.outputs) {
      if (Twins* twins = twins_of(*t.storage())) twins->is_stale[t.storage() == twins->storages[0]] = true;
    }
  }

  /// Copies its twin to `storage`, if that has newer values.
  void update(const Storage& storage, SourceLine line) {
    Twins* twins = twins_of(storage);
    const bool is_twin = twins != nullptr && &storage == twins->storages[1].get();
    if (twins == nullptr || !std::exchange(twins->is_stale[is_twin], false)) return;
    const auto [dtype, channels, positions] = twins->images;
    const int64_t count = storage.bytes() / itemsize(dtype) / channels / positions;
    const Tensor original(twins->storages[0], dtype, Layout::contiguous({count, channels, positions}));
    const Tensor twin = in_twin(original).value();
    nodes_.push_back(
        transfer_node(is_twin ? twin : original, is_twin ? original : twin, /*adds=*/false, line));
  }

  Editor editor_;
  uint64_t trace_;
  std::vector<bool> is_chosen_;
  /// By either storage.
  std::unordered_map<const Storage*, std::shared_ptr<Twins>> twins_;
  /// Temporaries that have twins, and whose nodes are still to be chosen.
  std::queue<const Storage*> frontier_;
  /// The products that read twins, by position.
  std::unordered_map<size_t, Node> products_;
  std::vector<Node> nodes_;
};

}  // namespace

bool wants_channels_last(const Node& node) {
  const std::optional<Node> core = image_op_of(node);
  return core && static_cast<const ImageOp&>(*core->op).prefers_channels_last(*core);
}

Ir choose_layouts(Ir ir) {
  const auto first = std::ranges::find_if(ir.nodes, wants_channels_last);
  if (first == ir.nodes.end()) return ir;
  const uint64_t trace = first->outputs[0].storage()->trace();
  // A copy that a convolution made to put its channels first may now change nothing.
  return run_pass(forward_copies, LayoutChoice(std::move(ir), trace).run());
}

}  // namespace snug::detail
