"""The peers of workloads/diffusion.cpp."""

import math

import torch
import torch.nn.functional as F
from peers.harness import BF16, GPU, Step, Wrap, arange, peers_of, randn
from peers.image_layers import SelfAttention, attend, conv, inference, random_images, to_tokens
from torch import Tensor, nn

BASE, HEADS, TEXT_WIDTH = 320, 8, 768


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


WORKLOADS = peers_of(sd_unet, sd_vae_decode)
