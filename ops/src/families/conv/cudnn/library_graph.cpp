#include <numeric>

#include "conv/library.h"
#include "cudnn/plan.h"

namespace snug::conv {
namespace {

/// cuDNN names the same things differently for each pass.
struct Names {
  cudnnBackendDescriptorType_t operation;
  std::array<cudnnBackendAttributeName_t, 3> x_w_y;
  cudnnBackendAttributeName_t convolution, alpha, beta;
};

constexpr std::array<Names, 3> names_by_pass = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
}};

cudnn::Descriptor describe_windows(const Problem& p) {
  const auto both = [&](int64_t Window::*field) {
    return std::vector{p.windows[0].*field, p.windows[1].*field};
  };
  return cudnn::Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, cudnn::data_type(compute_dtype(p.dtype())))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, both(&Window::stride))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, both(&Window::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, both(&Window::padding_before))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, both(&Window::padding_after))
      .finalize();
}

/// For `images` of the batch. Its operands are numbered x, w and y, whichever is the output.
cudnn::Graph graph_for(const Problem& p, int64_t images) {
  const Names& names = names_by_pass[static_cast<int>(p.pass)];
  const bool channels_last = shared_packing(p).value_or(false);
  cudnn::Graph graph;
  cudnn::Descriptor operation(names.operation);
  size_t index = 0;
  for (const Tensor* t : {&p.x, &p.w, &p.y}) {
    Shape shape = t->shape();
    if (t != &p.w) shape[0] = images;
    // The calls on later images start a multiple of this many bytes further on.
    const int64_t step = shape == t->shape() ? 0 : t->nbytes() / t->shape(0) * images_per_call(p);
    const int64_t alignment = std::gcd(std::gcd(t->alignment(), step), int64_t{16});
    const Layout layout = packed_layout(shape, channels_last);
    const cudnn::Value operand = index == static_cast<size_t>(p.pass)
                                     ? graph.output(index, layout, p.dtype(), alignment)
                                     : graph.input(index, layout, p.dtype(), alignment);
    operation.set(names.x_w_y[index], operand.descriptor);
    ++index;
  }
  operation.set(names.convolution, describe_windows(p));
  if (p.dtype() == f64) {
    operation.set(names.alpha, 1.0).set(names.beta, 0.0);
  } else {
    operation.set(names.alpha, 1.0F).set(names.beta, 0.0F);
  }
  graph.add(operation);
  return graph;
}

std::vector<cudnnBackendNumericalNote_t> refused_traits(const Problem& p) {
  // Transforms spread an error, or a NaN, over outputs that it has no part in.
  std::vector traits = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
                        CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (p.dtype() == f32 && !p.tf32) traits.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (p.deterministic) traits.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return traits;
}

/// One call for each run of images.
class SplitLaunch final : public Launch {
 public:
  struct Call {
    std::shared_ptr<const Launch> launch;
    int64_t x_offset, y_offset;  ///< In bytes.
  };

  SplitLaunch(Pass pass, std::vector<Call> calls) : pass_(pass), calls_(std::move(calls)) {}

  void enqueue(const Addresses& at) const override {
    for (const Call& call : calls_) {
      std::vector<void*> x_w_y = at.inputs;
      x_w_y.insert(x_w_y.begin() + static_cast<int>(pass_), at.outputs[0]);
      x_w_y[0] = static_cast<std::byte*>(x_w_y[0]) + call.x_offset;
      x_w_y[2] = static_cast<std::byte*>(x_w_y[2]) + call.y_offset;
      call.launch->enqueue({x_w_y, x_w_y, at.workspace, at.stream});
    }
  }

 private:
  Pass pass_;
  std::vector<Call> calls_;
};

}  // namespace

std::unique_ptr<Launch> prepare_cudnn(const Problem& problem, const Target& target) {
  if (problem.dtype() == bf16 && target.gpu.sm < 80) return nullptr;
  const int64_t batch = problem.x.shape(0);
  const int64_t step = images_per_call(problem);
  std::vector<SplitLaunch::Call> calls;
  for (int64_t first = 0; first < batch; first += step) {
    const auto describe = [&] { return graph_for(problem, std::min(step, batch - first)); };
    calls.push_back({cudnn::prepare(describe, refused_traits(problem), target),
                     problem.x.nbytes() / batch * first, problem.y.nbytes() / batch * first});
    if (!calls.back().launch) return nullptr;
  }
  return std::make_unique<SplitLaunch>(problem.pass, std::move(calls));
}

}  // namespace snug::conv
