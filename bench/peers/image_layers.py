"""What the vision and diffusion models share. Images are channels-last in memory."""

import torch
import torch.nn.functional as F
from peers.harness import GPU, Step, Wrap, randn
from torch import Tensor, nn


def conv(
    inputs: int, outputs: int, size: int, stride: int = 1, bias: bool = True, groups: int = 1
) -> nn.Conv2d:
    """An odd kernel is padded to keep the image's size."""
    return nn.Conv2d(inputs, outputs, size, stride, size % 2 * (size // 2), groups=groups, bias=bias)


def to_tokens(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width, bias), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.out(attend(q, k, v, self.heads))


def random_images(batch: int, side: int, dtype: torch.dtype, channels: int = 3) -> Tensor:
    return randn(batch, side, side, channels, dtype=dtype).permute(0, 3, 1, 2)


def on_gpu(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    return model.to(device=GPU, dtype=dtype, memory_format=torch.channels_last)


def inference(wrap: Wrap, model: nn.Module, *inputs: Tensor) -> Step:
    forward = wrap(on_gpu(model, inputs[0].dtype).eval().requires_grad_(False))
    step: Step = torch.no_grad()(lambda: forward(*inputs))
    return step
