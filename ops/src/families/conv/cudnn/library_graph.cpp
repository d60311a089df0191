#include "conv/cudnn/library_graph.h"

#include <numeric>

#include "conv/library.h"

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

}  // namespace

cudnn::Graph graph_for(const Problem& p, int64_t images, const LibraryEpilogue& epilogue) {
  const Names& names = names_by_pass[static_cast<int>(p.pass)];
  const bool channels_last = shared_packing(p).value_or(false);
  const bool has_epilogue = epilogue.residual || epilogue.bias || epilogue.relu;
  cudnn::Graph graph;
  cudnn::Descriptor operation(names.operation);
  std::optional<cudnn::Value> value, output;
  for (size_t role = 0, inputs = 0; const Tensor* t : {&p.x, &p.w, &p.y}) {
    Shape shape = t->shape();
    if (t != &p.w) shape[0] = images;
    // The calls on later images start a multiple of this many bytes further on.
    const int64_t step = shape == t->shape() ? 0 : t->nbytes() / t->shape(0) * images_per_call(p);
    const int64_t alignment = std::gcd(std::gcd(t->alignment(), step), int64_t{16});
    const Layout layout = packed_layout(shape, channels_last);
    if (t == &p.result()) {
      output = graph.output(0, layout, p.dtype(), alignment);
      value = has_epilogue ? graph.temporary(layout) : *output;
    }
    operation.set(
        names.x_w_y[role++],
        (t == &p.result() ? *value : graph.input(inputs++, layout, p.dtype(), alignment)).descriptor);
  }
  operation.set(names.convolution, describe_windows(p));
  if (p.dtype() == f64) {
    operation.set(names.alpha, 1.0).set(names.beta, 0.0);
  } else {
    operation.set(names.alpha, 1.0F).set(names.beta, 0.0F);
  }
  graph.add(operation);

  // In this order they are a pattern that the precompiled engines know.
  const Layout& layout = output.value().layout;
  const auto apply = [&](cudnnPointwiseMode_t mode, std::vector<cudnn::Value> others, bool is_last) {
    others.insert(others.begin(), value.value());
    value = graph.pointwise(mode, others, is_last ? *output : graph.temporary(layout));
  };
  if (epilogue.residual)
    apply(CUDNN_POINTWISE_ADD, {graph.input(*epilogue.residual, layout, p.dtype())},
          !epilogue.bias && !epilogue.relu);
  if (epilogue.bias) {
    const Layout of_bias = packed_layout({1, layout.shape[1], 1, 1}, channels_last);
    apply(CUDNN_POINTWISE_ADD, {graph.input(*epilogue.bias, of_bias, p.dtype())}, !epilogue.relu);
  }
  if (epilogue.relu) apply(CUDNN_POINTWISE_RELU_FWD, {}, true);
  return graph;
}

std::vector<cudnnBackendNumericalNote_t> refused_traits(const Problem& p) {
  std::vector traits = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
  if (!p.winograd) traits.insert(traits.end(), {CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD});
  if (p.dtype() == f32 && !p.tf32) traits.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (p.deterministic) traits.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return traits;
}

}  // namespace snug::conv
