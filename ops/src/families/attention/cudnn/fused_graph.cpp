// cuDNN has fused kernels for attention, which it finds by recognising these two graphs. Steps that look
// idle, such as a product with 1, are part of what it recognises.

#include <limits>

#include "attention/fused.h"
#include "cudnn/plan.h"

namespace snug::attend {
namespace {

using cudnn::transposed;
using cudnn::Value;

/// cuDNN checks the stride of an axis of size 1 too, so that gets one that lies beyond the other axes.
Layout layout_of(const Tensor& t) {
  Layout layout{t.shape(), t.strides()};
  const int64_t beyond = layout.highest() + 1;
  for (int64_t axis = 0; axis < 3; ++axis) {
    if (layout.shape[axis] == 1) layout.strides[axis] = beyond;
  }
  return layout;
}

/// One number for each query.
Layout per_query(const Problem& p) { return Layout::contiguous(p.log_sum_exp.shape()); }

Value hide_later_keys(cudnn::Graph& graph, const Value& x) {
  const Value visible = graph.pointwise(CUDNN_POINTWISE_CMP_GE, {graph.position(x, 2), graph.position(x, 3)});
  return graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                         {x, graph.number(-std::numeric_limits<float>::infinity()), visible});
}

cudnn::Graph forward_graph(const Problem& p) {
  cudnn::Graph graph;
  const Value q = graph.input(0, layout_of(p.q), p.dtype());
  const Value k_transposed = graph.input(1, transposed(layout_of(p.k)), p.dtype());
  const Value v = graph.input(2, layout_of(p.v), p.dtype());
  const Value scale = graph.number(static_cast<float>(p.scale));

  Value scores = graph.pointwise(CUDNN_POINTWISE_MUL, {graph.matmul(q, k_transposed), scale});
  if (p.causal) scores = hide_later_keys(graph, scores);
  const Value peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.temporary(per_query(p)));
  const Value powers =
      graph.pointwise(CUDNN_POINTWISE_EXP, {graph.pointwise(CUDNN_POINTWISE_SUB, {scores, peak})});
  const Value total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph.temporary(per_query(p)));
  graph.pointwise(CUDNN_POINTWISE_ADD, {peak, graph.pointwise(CUDNN_POINTWISE_LOG, {total})},
                  graph.output(1, per_query(p), f32));
  const Value weights =
      graph.pointwise(CUDNN_POINTWISE_DIV, {powers, total}, graph.temporary(scores.layout, p.dtype()));
  graph.matmul(weights, v, graph.output(0, layout_of(p.out), p.dtype()));
  return graph;
}

/// The transpose of `by_query` times `rows`, summed over each group of heads into output `index`.
void sum_over_queries(cudnn::Graph& graph, const Value& by_query, const Value& rows, size_t index,
                      const Tensor& result) {
  const Value by_key = graph.transpose(by_query, result.dtype());
  const Value output = graph.output(index, layout_of(result), result.dtype());
  Shape each_head = result.shape();
  each_head[1] = rows.layout.shape[1];
  if (each_head == result.shape()) {
    graph.matmul(by_key, rows, output);
  } else {
    const Value parts = graph.temporary(Layout::contiguous(each_head), result.dtype());
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD, graph.matmul(by_key, rows, parts), output);
  }
}

cudnn::Graph backward_graph(const Problem& p) {
  cudnn::Graph graph;
  const Value q = graph.input(0, layout_of(p.q), p.dtype());
  const Value k_transposed = graph.input(1, transposed(layout_of(p.k)), p.dtype());
  const Value v_transposed = graph.input(2, transposed(layout_of(p.v)), p.dtype());
  const Value out = graph.input(3, layout_of(p.out), p.dtype());
  const Value log_sum_exp = graph.input(4, per_query(p), f32);
  const Value d_out = graph.input(5, layout_of(p.d_out), p.dtype());
  const Value scale = graph.number(static_cast<float>(p.scale));

  const Value along_out =
      graph.reduce(CUDNN_REDUCE_TENSOR_ADD, graph.pointwise(CUDNN_POINTWISE_MUL, {d_out, out}),
                   graph.temporary(per_query(p)));
  const Value baseline = graph.pointwise(CUDNN_POINTWISE_MUL, {along_out, graph.number(1)},
                                         graph.scratch(p.log_sum_exp.shape()));

  const Value scores = graph.pointwise(CUDNN_POINTWISE_MUL, {graph.matmul(q, k_transposed), scale});
  Value log_weights = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, log_sum_exp});
  if (p.causal) log_weights = hide_later_keys(graph, log_weights);
  const Value weights = graph.pointwise(CUDNN_POINTWISE_EXP, {log_weights});
  sum_over_queries(graph, weights, d_out, 2, p.d_v);

  const Value centred = graph.pointwise(CUDNN_POINTWISE_SUB, {graph.matmul(d_out, v_transposed), baseline});
  const Value d_products =
      graph.pointwise(CUDNN_POINTWISE_MUL, {graph.pointwise(CUDNN_POINTWISE_MUL, {centred, weights}), scale});
  sum_over_queries(graph, d_products, q, 1, p.d_k);

  const Value d_q = graph.matmul(d_products, graph.transpose(k_transposed, f32), graph.scratch(p.q.shape()));
  graph.pointwise(CUDNN_POINTWISE_IDENTITY, {d_q}, graph.output(0, layout_of(p.d_q), p.dtype()));
  return graph;
}

}  // namespace

std::unique_ptr<Launch> prepare_cudnn(const Problem& problem, const Target& target) {
  if (!is_cudnn_right(problem, target.gpu.sm, cudnnGetVersion())) return nullptr;
  return cudnn::prepare(
      [&] { return problem.pass == Pass::forward ? forward_graph(problem) : backward_graph(problem); }, {},
      target);
}

}  // namespace snug::attend
