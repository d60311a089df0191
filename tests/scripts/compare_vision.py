"""The values and gradients of the vision and audio ops and layers against PyTorch's, which are in f64."""

import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefixes import under
from skipping import skip_unless_imported

with skip_unless_imported():
    import torch
    from safetensors import safe_open

Tensors = dict[str, Any]


def difference(got: Any, expected: Any, computed_in: Any) -> str:
    """A sum of terms of size 1, or of the result's size, is off by roundings at that size."""
    if got.shape != expected.shape:
        return f"the shape is {tuple(got.shape)} instead of {tuple(expected.shape)}"
    if got.numel() == 0:
        return ""
    # A weight's gradient sums hundreds of terms. In f16 a convolution rounds before and after its bias.
    stored = torch.finfo(got.dtype).eps if got.dtype == torch.float16 else 0
    scale = max(expected.nan_to_num(0, 0, 0).abs().max().item(), 1)
    allowed = (stored + 32 * torch.finfo(computed_in).eps) * scale
    error = torch.where(got == expected, 0, got.double() - expected).abs().max().item()
    return "" if error <= allowed else f"off by {error:.3g}, where {allowed:.3g} is allowed"


def faults_of_initial_values(ours: Tensors, theirs: Tensors) -> Iterator[str]:
    """Random ones are uniform, and there are enough of them to come near their bound."""
    for name, expected in theirs.items():
        if expected.min() == expected.max():
            agrees = ours[name].dtype == expected.dtype and torch.equal(ours[name], expected)
        else:
            agrees = 0.8 < ours[name].abs().max() / expected.abs().max() < 1.25
        if not agrees:
            yield f"{name} starts with other values"


def faults(call: str, tensors: Tensors) -> Iterator[str]:
    inputs = [t.requires_grad_() for _, t in sorted(under("input/", tensors).items())]
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    result = eval(call, names, dict(zip("abc", inputs, strict=False)))
    expected: Tensors = {}
    if isinstance(result, torch.nn.Module):
        layer, before = result, under("before/layer.", tensors)
        yield from faults_of_initial_values(before, layer.state_dict())
        layer.load_state_dict(before)
        layer(inputs[0] * 3)
        result = layer(inputs[0])
        expected = {f"after/layer.{name}": t for name, t in layer.state_dict().items()}
    result = torch.view_as_real(result) if result.is_complex() else result
    grads = torch.autograd.grad(result, inputs, tensors["weights"], materialize_grads=True)
    for variant in ("f64", "f16", "captured"):
        if f"{variant}/result" in tensors:
            expected[f"{variant}/result"] = result.detach()
            expected |= {f"{variant}/grad/{i}": grad for i, grad in enumerate(grads)}
    for name, t in expected.items():
        computed_in = torch.float32 if "stft" in call or name.startswith("f16") else torch.float64
        if fault := difference(tensors[name], t, computed_in):
            yield f"{name}: {fault}"


def main() -> int:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    warnings.simplefilter("ignore", UserWarning)
    runs: dict[str, Tensors] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "runs.safetensors"
        subprocess.run([sys.argv[1], path], check=True)
        with safe_open(path, "pt") as file:
            calls = file.metadata()
            for key in file.keys():  # noqa: SIM118
                run, _, name = key.partition("/")
                runs[run][name] = file.get_tensor(key)
    failures = 0
    for run, call in sorted(calls.items(), key=lambda item: int(item[0])):
        if found := list(faults(call, runs[run])):
            failures += 1
            print(f"{call} on {tuple(runs[run]['input/0'].shape)}", *found, sep="\n  ")
    print(f"{len(calls) - failures} of {len(calls)} calls agree")
    return int(failures > 0 or not calls)


if __name__ == "__main__":
    sys.exit(main())
