"""Compares the Llama model's logits, and its losses in training, with those of transformers, in f32."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from skipping import skip_unless_imported

with skip_unless_imported():
    import torch
    from random_weights import perturb_vectors
    from safetensors.torch import load_file, save_file
    from transformers import LlamaConfig, LlamaForCausalLM

TOLERANCE = 1e-3
STEPS, RATE = 5, 1e-3
SIZES = {"vocab_size": 301, "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
LONG_CONTEXT = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CASES: dict[str, dict[str, Any]] = {
    "plain": {"num_attention_heads": 3},
    "grouped, tied, with biases and rotary scaling": {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "tie_word_embeddings": True,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_scaling": {**LONG_CONTEXT, "original_max_position_embeddings": 32},
    },
}


def fused_weights(model: LlamaForCausalLM) -> dict[str, torch.Tensor]:
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    for whole, parts in {
        "qkv_proj": ("q_proj", "k_proj", "v_proj"),
        "gate_up_proj": ("gate_proj", "up_proj"),
    }.items():
        for name in [name for name in weights if f".{parts[0]}." in name]:
            rows = [weights.pop(name.replace(parts[0], part)) for part in parts]
            weights[name.replace(parts[0], whole)] = torch.cat(rows)
    return weights


def train(model: LlamaForCausalLM, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    losses = []
    for _ in range(STEPS):
        loss = torch.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def difference(settings: dict[str, Any], command: list[str], folder: Path) -> float:
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**SIZES, **settings, initializer_range=0.2))
    perturb_vectors(model)
    ids, targets = (torch.randint(SIZES["vocab_size"], (2, 37)) for _ in range(2))
    model.config.save_pretrained(folder)
    save_file({**fused_weights(model), "ids": ids, "targets": targets}, folder / "given.safetensors")
    subprocess.run([*command, str(folder), "--steps", str(STEPS), "--rate", str(RATE)], check=True)

    got = load_file(folder / "results.safetensors")
    expected = {"logits": model(ids).logits.detach(), "losses": train(model, ids, targets)}
    assert all(got[name].shape == values.shape for name, values in expected.items())
    return float(torch.cat([(got[name] - values).flatten() for name, values in expected.items()]).abs().max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the build's tests/run_llama")
    parser.add_argument("--device", default="best")
    arguments = parser.parse_args()
    all_right = True
    for name, settings in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            most = difference(settings, [arguments.program, "--device", arguments.device], Path(scratch))
        print(f"{name}: the logits and {STEPS} losses differ by at most {most:.2e}")
        all_right &= most <= TOLERANCE
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
