"""The peers of workloads/single_ops.cpp. Most are one library call, which leaves nothing to compile."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from peers.harness import BF16, GPU, Step, arange, compiled, measure_with_graph, randint, randn, release
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from turns import turn

attention = F.scaled_dot_product_attention


def both_passes(function: Callable[..., Tensor], *inputs: Tensor) -> Step:
    leaves = [t.requires_grad_() for t in inputs]
    upstream = function(*leaves).detach()
    return lambda: torch.autograd.grad(function(*leaves), leaves, upstream)


def qkv(*shape: int, dtype: torch.dtype = BF16) -> list[Tensor]:
    return [randn(shape, dtype=dtype) for _ in range(3)]


def padded_attention() -> Callable[..., Tensor]:
    return partial(attention, attn_mask=arange(512) < randint(256, 513, (32, 1, 1, 1)))


def in_window(_batch: object, _head: object, query: Tensor, key: Tensor) -> Tensor:
    return (query >= key) & (query - key < 1024)


def masked_window() -> Step:
    mask = in_window(None, None, arange(8192)[:, None], arange(8192))
    q, k, v = qkv(1, 32, 8192, 128)
    return partial(attention, q, k, v, mask)


def flex(mask: Callable[..., Tensor], score: Callable[..., Tensor] | None = None) -> Callable[..., Tensor]:
    """The block mask is made once, outside the timed step. snug makes its own in each."""
    blocks = create_block_mask(mask, None, None, 8192, 8192, device=GPU)
    return partial(compiled(flex_attention), score_mod=score, block_mask=blocks)


def flex_window() -> Callable[..., Tensor]:
    return flex(in_window)


def flex_documents() -> Callable[..., Tensor]:
    documents = (arange(8192) / 128).sqrt().int()
    return flex(lambda _b, _h, query, key: (query >= key) & (documents[query] == documents[key]))


def flex_alibi() -> Callable[..., Tensor]:
    slopes = torch.exp2((arange(32) + 1) / -4)
    return flex(
        lambda _b, _h, query, key: query >= key,
        lambda score, _b, head, query, key: score - slopes[head] * (query - key),
    )


def forward_of(make: Callable[[], Callable[..., Tensor]]) -> Callable[[], Step]:
    return lambda: partial(make(), *qkv(1, 32, 8192, 128))


def both_of(make: Callable[[], Callable[..., Tensor]]) -> Callable[[], Step]:
    return lambda: both_passes(make(), *qkv(1, 32, 8192, 128))


def cached_chunk() -> Step:
    depth, tokens = 16384, 512
    q, (k, v) = randn(1, 32, tokens, 128, dtype=BF16), randn(2, 1, 8, tokens, 128, dtype=BF16)
    keys, values = randn(2, 1, 8, depth + tokens, 128, dtype=BF16)
    mask = causal_lower_right(tokens, depth + tokens)

    def step() -> Tensor:
        keys[:, :, depth:], values[:, :, depth:] = k, v
        return attention(q, keys, values, mask, enable_gqa=True)

    return step


def conv_passes(images: Tensor, weight: Tensor) -> Step:
    conv = partial(F.conv2d, padding=weight.shape[2] // 2, groups=images.shape[1] // weight.shape[1])
    with turn():  # Its first call tunes the forward pass.
        return both_passes(conv, images, weight)


def channels_first_conv(dtype: torch.dtype) -> Step:
    return conv_passes(randn(64, 128, 56, 56, dtype=dtype), randn(128, 128, 3, 3, dtype=dtype) * 0.02)


def depthwise_conv() -> Step:
    tensors = randn(64, 192, 28, 28, dtype=BF16), randn(192, 1, 7, 7, dtype=BF16) * 0.02
    return conv_passes(*(t.contiguous(memory_format=torch.channels_last) for t in tensors))


def i8_product() -> Step:
    a, b = randint(100, (2, 4096, 4096), dtype=torch.int8)
    return partial(torch._int_mm, a, b.T)


def strided_product() -> Step:
    return partial(torch.matmul, randn(4096, 8192, dtype=BF16)[:, ::2], randn(4096, 4096, dtype=BF16))


def peer(
    workload: str, eager: Callable[[], Step] | None = None, **others: Callable[[], Step]
) -> tuple[str, Step]:
    """From functions that make the step of each variant."""

    def run() -> None:
        for variant, make_step in (({"eager": eager} if eager else {}) | others).items():
            measure_with_graph(workload, variant, make_step(), runs=7, inner=10)
            release()

    return workload, run


WORKLOADS = dict(
    [
        peer("attention_padding", lambda: partial(padded_attention(), *qkv(32, 12, 512, 64))),
        peer("attention_padding_grad", lambda: both_passes(padded_attention(), *qkv(32, 12, 512, 64))),
        peer("attention_window", masked_window, FlexAttention=forward_of(flex_window)),
        peer("attention_window_grad", FlexAttention=both_of(flex_window)),
        peer("attention_documents", FlexAttention=forward_of(flex_documents)),
        peer("attention_documents_grad", FlexAttention=both_of(flex_documents)),
        peer("attention_alibi", FlexAttention=forward_of(flex_alibi)),
        peer("attention_alibi_grad", FlexAttention=both_of(flex_alibi)),
        peer("attention_197_grad", lambda: both_passes(attention, *qkv(64, 12, 197, 64))),
        peer("attention_head_512", lambda: partial(attention, *qkv(1, 1, 16384, 512))),
        peer(
            "attention_f32_grad",
            lambda: both_passes(
                partial(attention, is_causal=True), *qkv(8, 12, 1024, 64, dtype=torch.float32)
            ),
        ),
        peer("attention_cached_chunk", cached_chunk),
        peer("conv_nchw_bf16_grad", partial(channels_first_conv, BF16)),
        peer("conv_nchw_f32_grad", partial(channels_first_conv, torch.float32)),
        peer("conv_depthwise_grad", depthwise_conv),
        peer("matmul_i8_i8", i8_product),
        peer("matmul_strided", strided_product),
        peer("sort_long", lambda: partial(randn(1 << 25).sort, stable=True)),
        peer("top_k_rows", lambda: partial(randn(1024, 100_000).topk, 10)),
        peer("randn", lambda: partial(randn, 1 << 27)),
        peer("randn_packed", lambda: partial(randn, 1 << 27)),
        peer("dropout", lambda: partial(F.dropout, randn(1 << 27, dtype=BF16), 0.1)),
    ]
)
