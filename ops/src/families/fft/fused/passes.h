#pragma once

#include "fft/fused/framing.h"
#include "fft/fused/schedule.h"
#include "fft/kernels/arguments.cuh"
#include "fusion/heavy_op.h"
#include "jit/module.h"

// Writes the preambles of the kernels in kernels/, and launches them.

namespace snug::fourier {

/// Makes the Arguments of a launch.
class ArgumentBinder {
 public:
  explicit ArgumentBinder(const Operands& operands);
  Arguments operator()(const Addresses& at) const;

 private:
  /// For each input, its size if it is an immediate, else 0.
  std::vector<size_t> immediate_bytes_;
};

/// What a kernel reads or writes frames of.
struct Side {
  Placement placement;
  /// The slot of an input is its place.
  loop::Fused::Spliced through;
  /// Only if it is written.
  std::optional<size_t> output_slot;
};

/// The struct that FrameOf takes.
std::string define_side(std::string_view name, const Side& side, const RowOrder& order);

/// One kernel over a range of frames.
class Pass {
 public:
  Pass() = default;
  Pass(std::shared_ptr<const jit::Kernel> kernel, const BlockShape& shape, const Target& target);

  explicit operator bool() const { return kernel_ != nullptr; }
  void enqueue(const Arguments& arguments, void* scratch, void* spectra, int64_t first, int64_t count,
               NativeStream stream) const;

 private:
  std::shared_ptr<const jit::Kernel> kernel_;
  jit::Grid block_;
  int64_t frame_parts_ = 1;
  int64_t teams_ = 1;
  /// How many blocks run at once for each part of a frame.
  int64_t shares_ = 1;
  /// Whether a block has its multiprocessor to itself.
  bool is_alone_ = false;
};

/// Kernels of one BlockShape, which are compiled together.
class PassSource {
 public:
  /// `file` is "rows" or "columns". `sides` are from define_side.
  PassSource(BlockShape shape, std::string_view file, std::string_view sides);

  /// A kernel that calls an instance of one of the file's templates.
  PassSource& add(std::string_view name, std::string_view instance);
  /// A kernel with parameters of its own, whose body calls `call`.
  PassSource& add(std::string_view name, std::string_view parameters, std::string_view call);

  void compile(const Target& target);
  Pass pass(const std::string& name) const { return {kernel(name), shape_, target_}; }
  std::shared_ptr<const jit::Kernel> kernel(const std::string& name) const { return module_->kernel(name); }

 private:
  BlockShape shape_;
  std::string text_;
  Target target_;
  std::shared_ptr<const jit::Module> module_;
};

}  // namespace snug::fourier
