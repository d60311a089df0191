"""Trains GPT-2 with train_gpt2 and with transformers, from the same weights and batches, and compares.

In f32 the losses must agree to 1e-3. In bf16 they may differ by twice as much as PyTorch's own bf16 and f32
losses do. The folder that train_gpt2 writes must load in transformers and give the validation loss that
it printed, and a run that is stopped and resumed must write the same bytes as an unbroken one.
"""

import argparse
import math
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from programs import output_of
from skipping import skip_unless_imported

with skip_unless_imported():
    import numpy as np
    import torch
    import transformers
    from torch import Tensor
    from transformers import GPT2Config, GPT2LMHeadModel

STEPS, WARMUP, RATE, WEIGHT_DECAY = 50, 10, 1e-4, 0.1
F32_TOLERANCE = 1e-3


@dataclass
class Experiment:
    program: str
    device: str
    folder: Path
    config: GPT2Config
    batch: int
    length: int

    def prepare(self) -> None:
        """Writes the initial model, and tokens whose frequencies fall off as those of words do."""
        torch.manual_seed(0)
        GPT2LMHeadModel(self.config).save_pretrained(self.folder / "start")
        count = (STEPS + 1) * self.batch * self.length + 2
        ids = np.random.default_rng(0).zipf(1.2, count) % self.config.vocab_size
        np.save(self.folder / "tokens.npy", ids.astype(np.int32))

    def ours(self, out: str, dtype: str, *flags: str) -> str:
        tokens = len(np.load(self.folder / "tokens.npy"))
        settings = {
            "device": self.device,
            "from": self.folder / "start",
            "out": self.folder / out,
            "dtype": dtype,
            "steps": STEPS,
            "warmup": WARMUP,
            "rate": RATE,
            "weight-decay": WEIGHT_DECAY,
            "batch": self.batch,
            "length": self.length,
            "held-out": (self.batch * self.length + 1) / tokens,
            "log-every": 1,
        }
        command = [self.program, str(self.folder / "tokens.npy"), "--in-order", *flags]
        command += [f"--{name}={value}" for name, value in settings.items()]
        return output_of(*command)

    def loss(self, model: GPT2LMHeadModel, first: int) -> Tensor:
        """Of the batch that starts at that token."""
        tokens = torch.from_numpy(np.load(self.folder / "tokens.npy")).long().to(self.device)
        rows = tokens[first:].unfold(0, self.length + 1, self.length)[: self.batch]
        logits = model(rows[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), rows[:, 1:].flatten())

    def theirs(self, mixed: bool) -> list[float]:
        model = GPT2LMHeadModel.from_pretrained(self.folder / "start").to(self.device)
        matrices, vectors = ([p for p in model.parameters() if p.ndim == rank] for rank in (2, 1))
        groups = [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": vectors, "weight_decay": 0}]
        optimizer = torch.optim.AdamW(groups, RATE, betas=(0.9, 0.95))
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
        losses = []
        for step in range(STEPS):
            with torch.autocast(self.device, torch.bfloat16, enabled=mixed):
                loss = self.loss(model, step * self.batch * self.length)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        return losses

    def validation_loss(self, out: str) -> float:
        model, report = GPT2LMHeadModel.from_pretrained(self.folder / out, output_loading_info=True)
        if any(report.values()):
            sys.exit(f"transformers does not load the folder cleanly: {report}")
        with torch.no_grad():
            return float(self.loss(model.to(self.device), STEPS * self.batch * self.length + 1))

    def resumes_exactly(self) -> bool:
        self.ours("unbroken", "bf16", "--deterministic")
        self.ours("resumed", "bf16", "--deterministic", f"--stop-after={STEPS // 2}")
        self.ours("resumed", "bf16", "--deterministic", "--resume")
        unbroken, resumed = (self.folder / out / "checkpoint.safetensors" for out in ("unbroken", "resumed"))
        return unbroken.read_bytes() == resumed.read_bytes()


def share_of_rate(step: int) -> float:
    if step < WARMUP:
        return (step + 1) / WARMUP
    return 0.1 + 0.45 * (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP)))


def numbers_after(label: str, output: str) -> list[float]:
    return [float(number) for number in re.findall(rf"^{label} +loss (\S+)", output, re.MULTILINE)]


def distance(a: list[float], b: list[float]) -> float:
    return float(np.max([abs(x - y) for x, y in zip(a, b, strict=True)]))


def holds(what: str, difference: float, limit: float) -> bool:
    print(f"{what}: {difference:.2e}, limit {limit:.2e}: {'ok' if difference <= limit else 'FAILED'}")
    return difference <= limit


def compare(experiment: Experiment, with_resume: bool) -> bool:
    experiment.prepare()
    outputs = {dtype: experiment.ours(dtype, dtype) for dtype in ("f32", "bf16")}
    ours = {dtype: numbers_after(r"step \S+", output) for dtype, output in outputs.items()}
    exact, mixed = experiment.theirs(mixed=False), experiment.theirs(mixed=True)
    print(f"PyTorch's f32 loss goes from {exact[0]:.4f} to {exact[-1]:.4f} in {STEPS} steps")
    for name, losses in (("snug's", ours["bf16"]), ("PyTorch's", mixed)):
        errors = np.abs(np.subtract(losses, exact))
        worst = f"{errors.max():.2e} at step {errors.argmax() + 1}"
        print(f"{name} bf16 loss is off PyTorch's f32 by {errors.mean():.2e} on average, and by {worst}")
    validation = distance(numbers_after("validation", outputs["f32"]), [experiment.validation_loss("f32")])
    results = [
        holds("f32 against PyTorch's f32", distance(ours["f32"], exact), F32_TOLERANCE),
        holds("bf16 against PyTorch's bf16", distance(ours["bf16"], mixed), 2 * distance(mixed, exact)),
        holds("the saved model's validation loss in transformers", validation, F32_TOLERANCE),
    ]
    if with_resume:
        results.append(experiment.resumes_exactly())
        print(f"a resumed run equals an unbroken one: {'ok' if results[-1] else 'FAILED'}")
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of train_gpt2")
    parser.add_argument("--tiny", action="store_true", help="a model that is small enough for a CPU")
    parser.add_argument("--skip-resume", action="store_true", help="leave out the three runs that check that")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # snug adds up a product in f32, while by default PyTorch may round partial sums to bf16.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    tiny = {"vocab_size": 211, "n_positions": 32, "n_embd": 48, "n_layer": 2, "n_head": 3}
    config = GPT2Config(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0, **(tiny if arguments.tiny else {}))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        experiment = Experiment(arguments.program, device, Path(folder), config, 4, config.n_positions)
        return 0 if compare(experiment, not arguments.skip_resume) else 1


if __name__ == "__main__":
    sys.exit(main())
