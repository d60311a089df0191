"""The peer of workloads/eager.cpp."""

import itertools

import torch
from peers.harness import Step, measure, randn


def eager() -> None:
    a, b = randn(64), randn(64)

    def sums() -> None:
        for _ in range(1000):
            _ = a + b

    measure("eager: 1000 sums of 64", "eager", sums)

    tokens, lengths = randn(1024, 64) / 8, itertools.count(137, 37)

    def weights() -> object:
        x = tokens[: next(lengths)]
        return torch.softmax(x @ x.T, -1)

    measure("eager: softmax at a new length", "eager", weights)


WORKLOADS: dict[str, Step] = {"eager": eager}
