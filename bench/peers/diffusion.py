"""The peers of workloads/diffusion.cpp."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from peers.harness import BF16, GPU, Step, Wrap, arange, measure_variants, peers_of, randn
from peers.image_layers import SelfAttention, attend, conv, inference, on_gpu, random_images, to_tokens
from torch import Tensor, nn

BASE, HEADS, TEXT_WIDTH = 320, 8, 768
ADAMS_BASHFORTH = ((1,), (3, -1), (23, -16, 5), (55, -59, 37, -9))


def to_image(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def norm_conv(inputs: int, outputs: int, eps: float) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs, eps), nn.SiLU(), conv(inputs, outputs, 3))


def upsample(channels: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), conv(channels, channels, 3))


class ResidualBlock(nn.Module):
    """The VAE's takes no time."""

    def __init__(self, inputs: int, outputs: int, time_width: int = 0, eps: float = 1e-6) -> None:
        super().__init__()
        self.first, self.second = norm_conv(inputs, outputs, eps), norm_conv(outputs, outputs, eps)
        self.shift = nn.Linear(time_width, outputs) if time_width else None
        self.skip = nn.Identity() if inputs == outputs else conv(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        h = self.first(x)
        h = self.second(h if self.shift is None else h + self.shift(time)[:, :, None, None])
        return self.skip(x) + h


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.enter = nn.GroupNorm(32, width, 1e-6), nn.Linear(width, width)
        self.mix = nn.Sequential(nn.LayerNorm(width), SelfAttention(width, HEADS, bias=False))
        self.queries = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias=False))
        self.keys_and_values, self.out = nn.Linear(TEXT_WIDTH, 2 * width, bias=False), nn.Linear(width, width)
        self.up = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.down, self.leave = nn.Linear(4 * width, width), nn.Linear(width, width)

    def forward(self, x: Tensor, text: Tensor) -> Tensor:
        h = self.enter(to_tokens(self.norm(x)))
        h = h + self.mix(h)
        keys, values = self.keys_and_values(text).chunk(2, -1)
        h = h + self.out(attend(self.queries(h), keys, values, HEADS))
        value, gate = self.up(h).chunk(2, -1)
        h = h + self.down(value * F.gelu(gate))
        return x + to_image(self.leave(h), x)


class UNetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool, upsamples: bool = False) -> None:
        super().__init__()
        self.residual = ResidualBlock(inputs, outputs, 4 * BASE, 1e-5)
        self.transformer = TransformerBlock(outputs) if attends else None
        self.resample = upsample(outputs) if upsamples else nn.Identity()

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, time)
        return self.resample(x if self.transformer is None else self.transformer(x, text))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed_time = nn.Sequential(
            nn.Linear(BASE, 4 * BASE), nn.SiLU(), nn.Linear(4 * BASE, 4 * BASE), nn.SiLU()
        )
        # Not a buffer, so that it stays f32.
        self.frequencies = torch.exp(arange(BASE // 2) * (-2 * math.log(1e4) / BASE))
        widths, lowest = (BASE, 2 * BASE, 4 * BASE, 4 * BASE), 3

        self.down = nn.ModuleList([conv(4, BASE, 3)])
        skipped = [BASE]
        for level, width in enumerate(widths):
            self.down.extend(UNetBlock(inputs, width, level < lowest) for inputs in (skipped[-1], width))
            if level < lowest:
                self.down.append(conv(width, width, 3, stride=2))
            skipped += [width] * (len(self.down) - len(skipped))

        channels = widths[lowest]
        self.middle = nn.ModuleList(UNetBlock(channels, channels, attends) for attends in (True, False))
        self.up = nn.ModuleList()
        for level in range(lowest, -1, -1):
            for i in range(3):
                self.up.append(
                    UNetBlock(channels + skipped.pop(), widths[level], level < lowest, level > 0 and i == 2)
                )
                channels = widths[level]
        self.head = norm_conv(BASE, 4, 1e-5)

    def forward(self, x: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        angles = timesteps[:, None] * self.frequencies
        time = self.embed_time(torch.cat((angles.cos(), angles.sin()), 1).to(x.dtype))
        skipped = []
        for block in self.down:
            x = block(x, time, text) if isinstance(block, UNetBlock) else block(x)
            skipped.append(x)
        for block in self.middle:
            x = block(x, time, text)
        for block in self.up:
            x = torch.cat((x, skipped.pop()), 1)
            x = block(x, time, text)
        return self.head(x)


class AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mix = nn.GroupNorm(32, width, 1e-6), SelfAttention(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + to_image(self.mix(to_tokens(self.norm(x))), x)


def vae_decoder() -> nn.Module:
    channels = 512
    layers = [conv(4, 4, 1), conv(4, channels, 3)]
    layers += [ResidualBlock(channels, channels), AttentionBlock(channels), ResidualBlock(channels, channels)]
    for level, width in enumerate((512, 512, 256, 128)):
        layers += [ResidualBlock(inputs, width) for inputs in (channels, width, width)]
        if level < 3:
            layers += upsample(width)
        channels = width
    return nn.Sequential(*layers, *norm_conv(channels, 3, 1e-6))


def sd_unet(wrap: Wrap) -> Step:
    # Its 860 million weights are slow to draw on the host.
    with GPU:
        model, timesteps = UNet(), torch.full((2,), 500.0)
    text = randn(2, 77, TEXT_WIDTH, dtype=torch.half)
    return inference(wrap, model, random_images(2, 64, torch.half, 4), timesteps, text)


def sd_vae_decode(wrap: Wrap) -> Step:
    return inference(wrap, vae_decoder(), random_images(1, 128, BF16, 4))


class TextLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(TEXT_WIDTH), nn.Linear(TEXT_WIDTH, 3 * TEXT_WIDTH))
        self.up = nn.Sequential(nn.LayerNorm(TEXT_WIDTH), nn.Linear(TEXT_WIDTH, 4 * TEXT_WIDTH))
        self.out, self.down = nn.Linear(TEXT_WIDTH, TEXT_WIDTH), nn.Linear(4 * TEXT_WIDTH, TEXT_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, 12, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        h = self.up(x)
        return x + self.down(h * torch.sigmoid(1.702 * h))


class TextEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(49408, TEXT_WIDTH), nn.Embedding(77, TEXT_WIDTH)
        self.layers = nn.Sequential(*(TextLayer() for _ in range(12)), nn.LayerNorm(TEXT_WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.positions.weight)


def pndm(noise_in: Callable[[Tensor, int], Tensor], x: Tensor, steps: int) -> Tensor:
    """Its coefficients are numbers on the host, so that nothing waits for the GPU."""
    kept = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0).tolist()
    stride = 1000 // steps
    history: list[Tensor] = []
    for t in range((steps - 1) * stride + 1, 0, -stride):
        now, then = kept[t], kept[max(t - stride, 0)]
        gain = math.sqrt(then / now)
        slope = math.sqrt(1 - then) - gain * math.sqrt(1 - now)
        history = [noise_in(x, t), *history[:3]]
        terms, weights = history, ADAMS_BASHFORTH[len(history) - 1]
        if len(history) == 1:
            terms, weights = [history[0], noise_in(gain * x + slope * history[0], t - stride)], (1, 1)
        x = gain * x
        for term, weight in zip(terms, weights, strict=True):
            x = x.add_(term, alpha=slope * weight / sum(weights))
    return x


def sd_txt2img(wrap: Wrap) -> Step:
    with GPU:
        models = TextEncoder(), UNet(), vae_decoder()
    encoder, unet, vae = (on_gpu(model, torch.half).requires_grad_(False) for model in models)
    tokens = torch.tensor([[320] * 77, [49407] * 77], device=GPU)
    noise, timesteps = random_images(1, 64, torch.float, 4), arange(1000).float()
    image = torch.empty(512, 512, 3, dtype=torch.uint8, pin_memory=True)

    def guided(x: Tensor, timestep: Tensor, text: Tensor) -> Tensor:
        prompted, plain = unet(torch.cat((x, x)).half(), timestep.expand(2), text).float().chunk(2)
        return plain + 7.5 * (prompted - plain)

    def pixels(x: Tensor) -> Tensor:
        decoded = vae((x / 0.18215).half())[0].permute(1, 2, 0).float()
        return ((decoded / 2 + 0.5).clamp(0, 1) * 255).round().byte()

    encode, denoise, decode = wrap(encoder), wrap(guided), wrap(pixels)

    def step() -> None:
        with torch.no_grad():
            text = encode(tokens)
            latents = pndm(lambda x, t: denoise(x, timesteps[t].clone(), text), noise, 20)
            image.copy_(decode(latents), non_blocking=True)

    return step


WORKLOADS = peers_of(sd_unet, sd_vae_decode) | {
    "sd_txt2img": partial(measure_variants, "sd_txt2img", sd_txt2img, inner=1)
}
