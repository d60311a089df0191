#pragma once

#include "loop/builder.h"

namespace snug::pointwise {

/// Throws ShapeError, naming `op`, if `target` repeats elements.
void require_writable(const Tensor& target, std::string_view op);

/// `source`, or a copy of it if an elementwise write to `target` could change an element before it is read.
Tensor safe_to_read(const Tensor& source, const Tensor& target);

/// Ends the loop of `value` by storing it in `target`, and runs that loop. Returns `target`.
Tensor write(Tensor target, loop::Value value);

}  // namespace snug::pointwise
