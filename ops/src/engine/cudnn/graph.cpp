#include "cudnn/graph.h"

#include <array>

#include "core/storage.h"

namespace snug::cudnn {
namespace {

using Place = Binding::Place;

bool is_comparison(cudnnPointwiseMode_t mode) {
  return mode >= CUDNN_POINTWISE_CMP_EQ && mode <= CUDNN_POINTWISE_CMP_LE;
}

Descriptor pointwise_function(cudnnPointwiseMode_t mode, DType dtype) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, data_type(dtype));
}

}  // namespace

cudnnDataType_t data_type(DType dtype) {
  switch (dtype) {
    case f64: return CUDNN_DATA_DOUBLE;
    case f32: return CUDNN_DATA_FLOAT;
    case f16: return CUDNN_DATA_HALF;
    case bf16: return CUDNN_DATA_BFLOAT16;
    case i32: return CUDNN_DATA_INT32;
    case boolean: return CUDNN_DATA_BOOLEAN;
    default: throw TypeError(fmt::format("cuDNN is not used for {}", dtype));
  }
}

Layout transposed(Layout layout) {
  std::swap(layout.shape.rbegin()[0], layout.shape.rbegin()[1]);
  std::swap(layout.strides.rbegin()[0], layout.strides.rbegin()[1]);
  return layout;
}

Value Graph::tensor(const Layout& layout, DType dtype, int64_t alignment, std::optional<Binding> binding) {
  const int64_t id = ++tensor_count_;
  if (binding) {
    binding->id = id;
    bindings_.push_back(*binding);
  }
  return {Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
              .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
              .set(CUDNN_ATTR_TENSOR_DATA_TYPE, data_type(dtype))
              .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
              .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
              .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
              .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, !binding)
              .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, binding && binding->place == Place::number)
              .finalize(),
          layout};
}

Value Graph::input(size_t index, const Layout& layout, DType dtype, int64_t alignment) {
  return tensor(layout, dtype, alignment,
                Binding{.place = Place::input, .position = static_cast<int64_t>(index)});
}

Value Graph::output(size_t index, const Layout& layout, DType dtype, int64_t alignment) {
  return tensor(layout, dtype, alignment,
                Binding{.place = Place::output,
                        .position = static_cast<int64_t>(index),
                        .written_bytes = checked_mul(layout.span(), itemsize(dtype))});
}

Value Graph::scratch(const Shape& shape) {
  const Binding binding{.place = Place::scratch, .position = scratch_bytes_};
  const int64_t bytes = checked_mul(element_count(shape), itemsize(f32));
  scratch_bytes_ = round_up(checked_add(scratch_bytes_, bytes), detail::allocation_alignment);
  return tensor(Layout::contiguous(shape), f32, 16, binding);
}

Value Graph::number(float value) {
  return tensor(Layout::contiguous({1, 1, 1, 1}), f32, 16, Binding{.place = Place::number, .number = value});
}

Value Graph::temporary(const Layout& layout, DType dtype) { return tensor(layout, dtype, 16, {}); }

Value Graph::apply(Descriptor function, const std::vector<Value>& args, const Value& result) {
  constexpr std::array slots = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
  for (size_t i = 0; i < args.size(); ++i) operation.set(slots.at(i), args[i].descriptor);
  add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor));
  return result;
}

Value Graph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Value>& args,
                       const std::optional<Value>& result) {
  const DType dtype = is_comparison(mode) ? boolean : f32;
  return apply(pointwise_function(mode, dtype), args,
               result ? *result : temporary(Layout::contiguous(args[0].layout.shape), dtype));
}

Value Graph::position(const Value& x, int64_t axis) {
  return apply(pointwise_function(CUDNN_POINTWISE_GEN_INDEX, f32).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {x},
               temporary(x.layout, i32));
}

Value Graph::matmul(const Value& a, const Value& b, const std::optional<Value>& result) {
  Shape shape = a.layout.shape;
  shape.back() = b.layout.shape.back();
  Value c = result ? *result : temporary(Layout::contiguous(shape));
  add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                                     .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT)
                                                     .finalize()));
  return c;
}

Value Graph::reduce(cudnnReduceTensorOp_t mode, const Value& x, const Value& result) {
  add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                                        .set(CUDNN_ATTR_REDUCTION_OPERATOR, mode)
                                                        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                                        .finalize()));
  return result;
}

Value Graph::transpose(const Value& x, DType dtype) {
  Value result = temporary(transposed(x.layout), dtype);
  add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor));
  return result;
}

}  // namespace snug::cudnn
