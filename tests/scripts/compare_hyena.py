"""The PyTorch twin of examples/hyena: repeats 20 of its steps in f64, and compares the losses.

Usage: compare_hyena.py PATH_TO_HYENA [ITS FLAGS ...]
"""

import math
import subprocess
import sys
import tempfile

from prefixes import under
from skipping import skip_unless_imported

with skip_unless_imported():
    import torch
    import torch.nn.functional as F
    from safetensors.torch import load_file
    from torch import Tensor

Weights = dict[str, Tensor]

# An f32 loss is right to about 1e-6. Adam divides by the gradient's size, so it magnifies the rounding of the
# smallest gradients, and the two runs drift apart.
TOLERANCE = 1e-4


def norm(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def linear(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def long_filter(w: Weights, length: int) -> Tensor:
    time = torch.arange(length, dtype=torch.float64)[:, None] / length
    angle = 2 * math.pi * time
    h = torch.cat([time, angle.cos(), angle.sin(), (2 * angle).cos(), (2 * angle).sin()], 1)
    for name in ("filter1", "filter2"):
        h = torch.sin(w["frequency"] * linear(w, name, h))
    width = len(w["skip"])
    rates = math.log(0.01) * torch.linspace(1 / 1.5, 1 / 0.3, width + 1, dtype=torch.float64)[:-1]
    return (linear(w, "filter3", h) * torch.exp(rates * time)).T / math.sqrt(length)


def layer(w: Weights, x: Tensor) -> Tensor:
    length = x.shape[1]
    projected = F.pad(linear(w, "in", norm(w, "mix_norm", x)).mT, (2, 0))
    smoothed = F.conv1d(projected, w["short.weight"], w["short.bias"], groups=projected.shape[1])
    outer_gate, inner_gate, values = smoothed.chunk(3, 1)
    gated = values * inner_gate
    spectrum = torch.fft.rfft(gated, 2 * length) * torch.fft.rfft(long_filter(w, length), 2 * length)
    mixed = torch.fft.irfft(spectrum)[..., :length] + gated * w["skip"][:, None]
    x = x + linear(w, "out", (mixed * outer_gate).mT)
    return x + linear(w, "down", F.gelu(linear(w, "up", norm(w, "mlp_norm", x)), approximate="tanh"))


def loss_of(w: Weights, tokens: Tensor, labels: Tensor) -> Tensor:
    x = w["embedding"][tokens]
    for number in range(sum(name.endswith(".skip") for name in w)):
        x = layer(under(f"{number}.", w), x)
    logits = norm(w, "norm", x) @ w["embedding"].T
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as record:
        subprocess.run([*sys.argv[1:], "--steps", "20", "--record", record.name], check=True)
        run = load_file(record.name)
    weights = {name: t.double().requires_grad_() for name, t in under("initial.", run).items()}
    optimizer = torch.optim.AdamW(weights.values(), run["rate"].item(), weight_decay=run["decay"].item())
    worst = 0.0
    for step, recorded in enumerate(run["losses"].tolist()):
        optimizer.zero_grad()
        loss = loss_of(weights, run[f"tokens.{step}"].long(), run[f"labels.{step}"].long())
        torch.autograd.backward(loss)
        optimizer.step()
        difference = abs(loss.item() - recorded)
        worst = max(worst, difference if math.isfinite(difference) else math.inf)
        print(f"step {step + 1}: snug {recorded:.6f}, PyTorch {loss.item():.6f}")
    print(f"the largest difference is {worst:.1e}; {TOLERANCE:.0e} is allowed")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
