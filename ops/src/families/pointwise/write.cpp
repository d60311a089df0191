#include "pointwise/write.h"

#include <snug/views.h>

#include "core/tracer.h"
#include "core/transfer.h"
#include "pointwise/table.h"

namespace snug {
namespace {

using detail::differentiable;
using detail::Tracer;

void fill(const Tensor& target, Scalar value) {
  const DType dtype = target.dtype();
  const Tensor number = is_integer(dtype) && value.kind() == DTypeKind::integer
                            ? pointwise::immediate_for(value, dtype, target.device(), "assign")
                            : Storage::immediate(value, dtype, target.device());
  const auto forward = [&] {
    loop::Builder loop("fill", target.shape(), target.device());
    return pointwise::write(target, loop.load(number));
  };
  detail::without_gradient(forward);
}

void copy(const Tensor& target, const Tensor& source) {
  const auto forward = [&] {
    loop::Builder loop(source.dtype() == target.dtype() ? "copy" : "cast", target.shape(), target.device());
    return pointwise::write(target, loop.load(pointwise::safe_to_read(source, target)));
  };
  differentiable({source}, forward, [](const Backward& b) { return b.grads; });
}

void copy_between_devices(const Tensor& target, const Tensor& source) {
  Tracer& tracer = Tracer::current();
  tracer.require_values(source, "a copy between devices");
  tracer.require_values(target, "a copy between devices");
  // A gradient tape learns of a write from the op that makes it, which a transfer is not.
  const bool is_direct = &tracer == &Tracer::eager() && target.is_contiguous() &&
                         target.dtype() == source.dtype() && target.shape() == source.shape();
  const auto forward = [&] {
    Tensor arrived = is_direct ? target : empty(source.shape(), source.dtype(), target.device());
    detail::transfer(arrived, contiguous(source));
    return arrived;
  };
  const Tensor arrived = differentiable(
      {source}, forward, [](const Backward& b) { return std::vector{b.grads[0].to(b.inputs[0].device())}; });
  if (!is_direct) copy(target, arrived);
}

}  // namespace

void pointwise::require_writable(const Tensor& target, std::string_view op) {
  if (!target.layout().overlaps_itself()) return;
  throw ShapeError(fmt::format(
      "{} at {}: cannot write to a broadcast view (shape {}, strides {}), as several of its elements share "
      "one address; write to a clone of it",
      op, SourceLine::last_call().str(), format_shape(target.shape()), format_shape(target.strides())));
}

Tensor pointwise::safe_to_read(const Tensor& source, const Tensor& target) {
  if (!may_overlap(source, target) || same_view(broadcast_to(source, target.shape()), target)) return source;
  return broadcast_to(clone(detail::unbroadcast(source)), source.shape());
}

Tensor pointwise::write(Tensor target, loop::Value value) {
  value.builder->store(target, value);
  value.builder->run();
  return target;
}

const Tensor& Tensor::assign(const Operand& value) const {
  pointwise::require_writable(*this, "assign");
  if (value.is_scalar()) {
    fill(*this, value.scalar());
    return *this;
  }
  Tensor source = value.tensor();
  while (source.ndim() > ndim() && source.shape(0) == 1) source = squeeze(source, 0);
  if (broadcast_shapes(source.shape(), shape(), "assign") != shape()) {
    throw ShapeError(
        fmt::format("assign: cannot write {} into {}", format_shape(source.shape()), format_shape(shape())));
  }
  if (source.device() == device() || source.device().is_meta() || device().is_meta()) {
    copy(*this, source);
  } else {
    copy_between_devices(*this, source);
  }
  return *this;
}

}  // namespace snug
