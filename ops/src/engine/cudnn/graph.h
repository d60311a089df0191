#pragma once

#include <snug/op.h>

#include <optional>

#include "cudnn/descriptor.h"

namespace snug::cudnn {

cudnnDataType_t data_type(DType dtype);

/// A tensor in a Graph.
struct Value {
  Descriptor descriptor;
  Layout layout;
};

/// Where a tensor of a Graph is at a launch.
struct Binding {
  enum class Place : uint8_t { input, output, scratch, number };

  int64_t id;
  Place place;
  /// The operand's number, or the offset in the workspace.
  int64_t position = 0;
  float number = 0;
  /// For an output: from its first element to the end of its last.
  int64_t written_bytes = 0;
};

/// Some work, described to cuDNN as operations on tensors. Unless noted they compute in f32.
class Graph {
 public:
  /// An operand, seen through `layout`.
  Value input(size_t index, const Layout& layout, DType dtype, int64_t alignment = 16);
  Value output(size_t index, const Layout& layout, DType dtype, int64_t alignment = 16);
  /// Contiguous f32 in the workspace.
  Value scratch(const Shape& shape);
  Value number(float value);
  /// A value between operations, for which cuDNN is responsible. A fused kernel never stores it.
  Value temporary(const Layout& layout, DType dtype = f32);

  /// These put their result in `result` if it is given, and otherwise in an f32 temporary.
  Value pointwise(cudnnPointwiseMode_t mode, const std::vector<Value>& args,
                  const std::optional<Value>& result = {});
  Value matmul(const Value& a, const Value& b, const std::optional<Value>& result = {});
  /// Over the axes on which `result` has size 1.
  Value reduce(cudnnReduceTensorOp_t mode, const Value& x, const Value& result);
  /// Swaps the last two axes.
  Value transpose(const Value& x, DType dtype);
  /// Each element's position along `axis`.
  Value position(const Value& x, int64_t axis);

  /// Finalises and appends an operation that the caller described.
  void add(Descriptor operation) { operations_.push_back(operation.finalize()); }

  const std::vector<Descriptor>& operations() const { return operations_; }
  const std::vector<Binding>& bindings() const { return bindings_; }
  /// The start of the workspace, which `scratch` has taken.
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  Value tensor(const Layout& layout, DType dtype, int64_t alignment, std::optional<Binding> binding);
  Value apply(Descriptor function, const std::vector<Value>& args, const Value& result);

  std::vector<Descriptor> operations_;
  std::vector<Binding> bindings_;
  int64_t scratch_bytes_ = 0;
  int64_t tensor_count_ = 0;
};

/// `layout` with its last two axes swapped.
Layout transposed(Layout layout);

}  // namespace snug::cudnn
