"""examples/convolve as a function of arrays."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from programs import output_of


def convolve(command: list[str], signal: NDArray[Any], kernel: NDArray[Any], mode: str) -> NDArray[Any]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{name}.npy" for name in ("signal", "kernel", "output")]
        np.save(paths[0], signal)
        np.save(paths[1], kernel)
        output_of(*command, "--mode", mode, *paths)
        return np.asarray(np.load(paths[2]))
