#!/usr/bin/env python3
"""Draws the manual's charts from the results that `compare.py --save` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from tables import Row, is_ours, memory, name_of, rivals_of

OURS, THEIRS = "#1f6fb2", "#d9662b"
GPT2 = ("gpt2_train", "GPT-2, 16 × 1024 tokens", 16384)
LLAMA = ("llama8b_train", "Llama 8B, 8192 tokens", 8192)
HEADLINES = {
    "fft_conv 140000x4x4096 circular": "long convolution",
    "log_mel": "log-mel spectrogram",
    "resnet50_infer": "ResNet-50",
    "resnet50_train": "ResNet-50, training step",
    "convnext_t_infer": "ConvNeXt-T",
    "vit_b_train": "ViT-B, training step",
    "sd_unet": "Stable Diffusion's UNet",
    "sd_vae_decode": "Stable Diffusion's VAE decoder",
    "bert_infer": "BERT",
    "bert_train": "BERT, training step",
    "moe_layer_train": "mixture of experts, training step",
    "lstm_train": "LSTM, training step",
    "cg_poisson": "conjugate gradients",
    "gpt2_decode": "GPT-2, one token",
    "mlp_train": "small network, training step",
    "wide_matmul_i8": "a row times a 6 GiB i8 matrix",
    "llama1b_decode": "Llama 1B, one token",
    "gpt2_train": "GPT-2, training step",
    "linear_cross_entropy": "128,256-word loss and gradients",
    "llama8b_train: budget 76.00 GiB": "Llama 8B, training step in 76 GiB",
}


def draw_headlines(rows: list[Row], path: Path) -> None:
    ratios = {
        HEADLINES[name_of(row)]: min(rival["ms"] for rival in rivals_of(row, rows)) / row["ms"]
        for row in rows
        if is_ours(row) and name_of(row) in HEADLINES
    }
    labels = sorted(ratios, key=ratios.__getitem__)
    figure, axes = plt.subplots(figsize=(7.5, 0.8 + 0.27 * len(labels)), layout="constrained")
    axes.bar_label(axes.barh(labels, [ratios[label] for label in labels], color=OURS), fmt="%.2f×", padding=3)
    axes.axvline(1, color=THEIRS)
    axes.set(xlabel="speed, as a multiple of PyTorch's fastest variant", xmargin=0.1)
    figure.savefig(path, metadata={"Date": None})


def draw_budgets(rows: list[Row], path: Path, *steps: tuple[str, str, int]) -> None:
    figure, panels = plt.subplots(
        1, len(steps), figsize=(7 + 1.5 * len(steps), 3.8), layout="constrained", squeeze=False
    )
    for axes, (workload, title, tokens) in zip(panels[0], steps, strict=True):
        points = [
            (row, memory(row) / 1024, tokens / row["ms"]) for row in rows if row["workload"] == workload
        ]
        ours = sorted((size, speed) for row, size, speed in points if "budget_MiB" in row)
        axes.plot(*zip(*ours, strict=True), "o-", color=OURS, label="snug, the same code at each budget")
        theirs = [point for point in points if not is_ours(point[0])]
        axes.scatter(
            [size for _, size, _ in theirs], [speed for *_, speed in theirs], color=THEIRS, label="PyTorch"
        )
        for row, size, speed in theirs:
            axes.annotate(
                row["variant"].replace(", ", ",\n").replace(" + ", "\n+ "),
                (size, speed),
                (-4, -7),
                textcoords="offset points",
                ha="left",
                va="top",
                fontsize=8,
            )
        axes.margins(0.2, 0.15)
        axes.set(title=title, xlabel="peak memory, GiB", ylabel="thousand tokens a second", ylim=(0, None))
        axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent.parent / "docs")
    arguments = parser.parse_args()
    rows = [row for row in map(json.loads, arguments.results.read_text().splitlines()) if "ms" in row]
    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    plt.rcParams["figure.constrained_layout.w_pad"] = 0.2  # The viewer's font may be wider.
    draw_headlines(rows, arguments.out / "speed.svg")
    draw_budgets(rows, arguments.out / "budgets.svg", GPT2, LLAMA)
    draw_budgets(rows, arguments.out / "offloading.svg", LLAMA)


if __name__ == "__main__":
    main()
