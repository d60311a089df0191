"""The peers of workloads/vision.cpp."""

from functools import partial

import torch
import torch.nn.functional as F
from peers.harness import BF16, Step, Wrap, autocast, peers_of, randint, training
from peers.image_layers import SelfAttention, conv, inference, on_gpu, random_images, to_tokens
from torch import Tensor, nn

SIDE, CLASSES = 224, 1000
relu = partial(nn.ReLU, inplace=True)
layer_norm = partial(nn.LayerNorm, eps=1e-6)


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class AveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def conv_norm(inputs: int, outputs: int, size: int, stride: int, trains: bool) -> nn.Module:
    """For inference the norm is folded into the convolution, and leaves a bias."""
    if not trains:
        return conv(inputs, outputs, size, stride)
    norm = nn.BatchNorm2d(outputs)
    norm.num_batches_tracked = None
    return nn.Sequential(conv(inputs, outputs, size, stride, bias=False), norm)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, trains: bool) -> None:
        super().__init__()
        layer = partial(conv_norm, trains=trains)
        self.body = nn.Sequential(
            layer(channels, width, 1, 1),
            relu(),
            layer(width, width, 3, stride),
            relu(),
            layer(width, 4 * width, 1, 1),
        )
        self.skip = nn.Identity() if channels == 4 * width else layer(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.skip(x)).relu_()


def resnet50(trains: bool) -> nn.Module:
    layers = [conv_norm(3, 64, 7, 2, trains), relu(), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for i in range(depth):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage > 0 and i == 0 else 1, trains))
            channels = 256 << stage
    return nn.Sequential(*layers, AveragePool(), nn.Linear(channels, CLASSES))


class VitB(nn.Module):
    def __init__(self, width: int = 768, patch: int = 16) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.positions = nn.Parameter(torch.randn((SIDE // patch) ** 2 + 1, width) * 0.02)
        self.patches = conv(3, width, patch, patch)
        self.bodies = nn.ModuleList(
            nn.Sequential(layer_norm(width), body)
            for _ in range(12)
            for body in (SelfAttention(width, 12), mlp(width))
        )
        self.head = nn.Sequential(layer_norm(width), nn.Linear(width, CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        first = self.class_token.expand(len(images), -1, -1)
        x = torch.cat((first, to_tokens(self.patches(images))), 1) + self.positions
        for body in self.bodies:
            x = x + body(x)
        return self.head(x[:, 0])


class OverChannels(nn.Sequential):
    """Applies its layers to an image with the channels as its last axis."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((width, 1, 1), 0.1))
        self.body = nn.Sequential(
            conv(width, width, 7, groups=width), OverChannels(layer_norm(width), mlp(width))
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) * self.gain


def convnext_t() -> nn.Module:
    layers = [conv(3, 96, 4, 4), OverChannels(layer_norm(96))]
    for width, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += [OverChannels(layer_norm(width // 2)), conv(width // 2, width, 2, 2)]
        layers += [ConvNextBlock(width) for _ in range(depth)]
    return nn.Sequential(*layers, AveragePool(), layer_norm(768), nn.Linear(768, CLASSES))


def training_step(wrap: Wrap, model: nn.Module, optimizer: torch.optim.Optimizer, batch: int) -> Step:
    def loss(images: Tensor, labels: Tensor) -> Tensor:
        with autocast():
            return F.cross_entropy(model(images), labels)

    return training(
        partial(wrap(loss), random_images(batch, SIDE, BF16), randint(CLASSES, (batch,))), optimizer
    )


def resnet50_infer(wrap: Wrap) -> Step:
    return inference(wrap, resnet50(trains=False), random_images(64, SIDE, BF16))


def resnet50_train(wrap: Wrap) -> Step:
    model = on_gpu(resnet50(trains=True), torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=1e-4, fused=True)
    return training_step(wrap, model, optimizer, 128)


def vit_b_train(wrap: Wrap) -> Step:
    model = on_gpu(VitB(), torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.05, fused=True, capturable=True)
    return training_step(wrap, model, optimizer, 64)


def convnext_t_infer(wrap: Wrap) -> Step:
    return inference(wrap, convnext_t(), random_images(64, SIDE, BF16))


WORKLOADS = peers_of(resnet50_infer, resnet50_train, vit_b_train, convnext_t_infer)
