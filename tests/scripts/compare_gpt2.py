"""Compares the logits of examples/gpt2 with those of transformers, in f32."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from skipping import skip_unless_imported

with skip_unless_imported():
    import numpy as np
    import torch
    from huggingface_hub import snapshot_download
    from random_weights import perturb_vectors
    from transformers import GPT2Config, GPT2LMHeadModel

TOLERANCE = 1e-3


def write_random_model(folder: Path, config: GPT2Config, shard_size: str) -> Path:
    torch.manual_seed(0)
    model = GPT2LMHeadModel(config)
    perturb_vectors(model)
    model.save_pretrained(folder, max_shard_size=shard_size)
    return folder


def find_model(name: str, scratch: Path) -> Path:
    if name == "random":
        return write_random_model(scratch / name, GPT2Config(), "5GB")
    if name == "tiny":
        # Everything that the published model is not: sharded, untied, and with the exact GELU.
        sizes = {"vocab_size": 301, "n_embd": 48, "n_layer": 2, "n_head": 3, "n_inner": 80}
        others = {"activation_function": "gelu", "tie_word_embeddings": False, "initializer_range": 0.2}
        return write_random_model(scratch / name, GPT2Config(**sizes, **others), "100KB")
    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=["config.json", "model*.safetensors*"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the build's examples/gpt2")
    parser.add_argument(
        "--model",
        default="openai-community/gpt2",
        help="a name on the Hugging Face hub, a folder, or, with no network, 'random' (full size) or 'tiny'",
    )
    parser.add_argument("--tokens", type=int, default=64, help="the length of the prompt")
    parser.add_argument("--device", default="best")
    parser.add_argument("--verify", action="store_true", help="also check against snug's own reference")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = find_model(arguments.model, Path(scratch))
        model = GPT2LMHeadModel.from_pretrained(folder).float().eval()
        ids = np.random.default_rng(0).integers(model.config.vocab_size, size=arguments.tokens).tolist()
        with torch.no_grad():
            expected = model(torch.tensor([ids])).logits[0].numpy()

        logits = Path(scratch, "logits.npy")
        flags = ["--ids", ",".join(map(str, ids)), "--logits", str(logits), "--device", arguments.device]
        subprocess.run([arguments.program, folder, *flags, *["--verify"] * arguments.verify], check=True)
        got = np.load(logits)

    assert got.shape == expected.shape, (got.shape, expected.shape)
    difference = np.abs(got - expected).max()
    print(f"{got.size} logits of up to {np.abs(expected).max():.1f} differ by at most {difference:.2e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
