// Single ops, each a step away from the shapes, dtypes and layouts of the models.

#include "harness.h"

using namespace snug;

namespace {

using Function = std::function<Tensor(const std::vector<Tensor>&)>;
enum class Passes : uint8_t { forward, both };

auto both_passes(const Function& function, const std::vector<Tensor>& inputs) {
  return [=, upstream = function(inputs)] {
    auto [values, grads] = vjp([&] { return std::vector{function(inputs)}; }, inputs, {upstream});
    // Or the forward pass might be dead code.
    grads.push_back(values[0]);
    return grads;
  };
}

void measure_passes(const std::string& workload, Passes passes, const Function& function,
                    const std::vector<Tensor>& inputs) {
  if (passes == Passes::forward) return bench::measure(workload, [&] { return function(inputs); });
  bench::measure(workload, both_passes(function, inputs));
}

void measure_attention(const std::string& workload, Passes passes, const Spec& spec,
                       const AttentionOptions& options = {}) {
  const auto normal = [&] { return randn(spec.shape, spec.dtype); };
  measure_passes(workload, passes,
                 [&](const std::vector<Tensor>& in) { return attention(in[0], in[1], in[2], options); },
                 {normal(), normal(), normal()});
}

/// Each sequence fills from half of its 512 keys to all of them.
void measure_padded_attention(const std::string& workload, Passes passes) {
  const Tensor mask = arange(512) < randint(256, 513, {32, 1, 1, 1});
  measure_attention(workload, passes, {{32, 12, 512, 64}, bf16}, {.mask = mask});
}

/// Causal attention over 8,192 tokens, with a mask that the step computes from each token's document.
void measure_computed_mask(const std::string& workload, Passes passes,
                           const std::function<Tensor(const Tensor&)>& mask) {
  const auto normal = [] { return randn({1, 32, 8192, 128}, bf16); };
  // Eight documents, of 128 to 1,920 tokens.
  const Tensor documents = sqrt(arange(8192, f32) / 128).to(i32);
  measure_passes(workload, passes,
                 [&](const std::vector<Tensor>& in) {
                   return attention(in[0], in[1], in[2], {.causal = true, .mask = mask(documents)});
                 },
                 {normal(), normal(), normal()});
}

Tensor ages() { return expand_dims(arange(8192), 1) - arange(8192); }
Tensor in_window(const Tensor& /*documents*/) { return ages() < 1024; }
Tensor in_document(const Tensor& documents) { return expand_dims(documents, 1) == documents; }
Tensor alibi(const Tensor& /*documents*/) {
  return reshape(-pow(2, (arange(32, f32) + 1) / -4), {32, 1, 1}) * ages();
}

auto conv_passes(const Tensor& images, const Tensor& weight, bool winograd = false) {
  const Conv2dOptions options{
      .padding = weight.shape(2) / 2, .groups = images.shape(1) / weight.shape(1), .winograd = winograd};
  return both_passes([=](const std::vector<Tensor>& in) { return conv2d(in[0], in[1], {}, options); },
                     {images, weight});
}

auto channels_first_conv(DType dtype, bool winograd = false) {
  const Tensor weight = randn({128, 128, 3, 3}, dtype) * 0.02;
  return conv_passes(randn({64, 128, 56, 56}, dtype), weight, winograd);
}

}  // namespace

SNUG_WORKLOAD(attention_padding) { measure_padded_attention("attention_padding", Passes::forward); }
SNUG_WORKLOAD(attention_padding_grad) { measure_padded_attention("attention_padding_grad", Passes::both); }

// Each query sees the last 1,024 keys.
SNUG_WORKLOAD(attention_window) {
  const Tensor mask = [] {
    const Tensor age = ages();
    return (age >= 0) & (age < 1024);
  }();
  measure_attention("attention_window", Passes::forward, {{1, 32, 8192, 128}, bf16}, {.mask = mask});
}

SNUG_WORKLOAD(attention_window_grad) {
  measure_computed_mask("attention_window_grad", Passes::both, in_window);
}
SNUG_WORKLOAD(attention_documents) {
  measure_computed_mask("attention_documents", Passes::forward, in_document);
}
SNUG_WORKLOAD(attention_documents_grad) {
  measure_computed_mask("attention_documents_grad", Passes::both, in_document);
}
SNUG_WORKLOAD(attention_alibi) { measure_computed_mask("attention_alibi", Passes::forward, alibi); }
SNUG_WORKLOAD(attention_alibi_grad) { measure_computed_mask("attention_alibi_grad", Passes::both, alibi); }

SNUG_WORKLOAD(attention_197_grad) {
  measure_attention("attention_197_grad", Passes::both, {{64, 12, 197, 64}, bf16});
}
SNUG_WORKLOAD(attention_head_512) {
  measure_attention("attention_head_512", Passes::forward, {{1, 1, 16384, 512}, bf16});
}
SNUG_WORKLOAD(attention_f32_grad) {
  measure_attention("attention_f32_grad", Passes::both, {{8, 12, 1024, 64}, f32}, {.causal = true});
}

// A chunk of a prompt, deep in a cache.
SNUG_WORKLOAD(attention_cached_chunk) {
  constexpr int64_t depth = 16384, tokens = 512;
  const auto heads = [](int64_t count, int64_t rows) { return randn({1, count, rows, 128}, bf16); };
  const Tensor keys = heads(8, depth + tokens);
  const Tensor values = heads(8, depth + tokens);
  const Tensor position = full({}, depth, i64);
  const auto step = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    return cached_attention(q, k, v, keys, values, position);
  };
  bench::measure("attention_cached_chunk", step, heads(32, tokens), heads(8, tokens), heads(8, tokens));
}

SNUG_WORKLOAD(conv_nchw_bf16_grad) { bench::measure("conv_nchw_bf16_grad", channels_first_conv(bf16)); }
SNUG_WORKLOAD(conv_nchw_f32_grad) {
  bench::measure("conv_nchw_f32_grad", channels_first_conv(f32));
  bench::measure_variant("conv_nchw_f32_grad", "snug: Winograd", {.conv_workspace = 1_GiB},
                         channels_first_conv(f32, /*winograd=*/true));
}

SNUG_WORKLOAD(conv_depthwise_grad) {
  const Tensor weight = moveaxis(randn({192, 7, 7, 1}, bf16) * 0.02, 3, 1);
  bench::measure("conv_depthwise_grad", conv_passes(moveaxis(randn({64, 28, 28, 192}, bf16), 3, 1), weight));
}

SNUG_WORKLOAD(matmul_i8_i8) {
  const auto step = [](const Tensor& a, const Tensor& b) { return matmul(a, transpose(b), {.dtype = i32}); };
  bench::measure("matmul_i8_i8", step, randint(0, 100, {4096, 4096}, i8), randint(0, 100, {4096, 4096}, i8));
}

SNUG_WORKLOAD(matmul_strided) {
  const auto step = [](const Tensor& a, const Tensor& b) { return matmul(slice(a, 1, 0, {}, 2), b); };
  bench::measure("matmul_strided", step, randn({4096, 8192}, bf16), randn({4096, 4096}, bf16));
}

SNUG_WORKLOAD(sort_long) {
  bench::measure(
      "sort_long", [](const Tensor& x) { return sort(x); }, randn({1 << 25}));
}
SNUG_WORKLOAD(top_k_rows) {
  bench::measure(
      "top_k_rows", [](const Tensor& x) { return top_k(x, 10).first; }, randn({1024, 100'000}));
}
SNUG_WORKLOAD(randn) {
  bench::measure("randn", [] { return randn({1 << 27}); });
}
SNUG_WORKLOAD(randn_packed) {
  bench::measure("randn_packed", [] { return randn({1 << 27}, nn::RandomBits::packed); });
}
SNUG_WORKLOAD(dropout) {
  bench::measure(
      "dropout", [](const Tensor& x) { return nn::dropout(x, 0.1); }, randn({1 << 27}, bf16));
}
