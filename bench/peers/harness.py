"""Times a PyTorch step as harness.cpp times snug's, and prints its line."""

import gc
import json
import statistics
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from turns import turn

BF16 = torch.bfloat16
Step = Callable[[], object]
# Takes what a careful user would compile, and either compiles it or returns it as it is.
Wrap = Callable[[Any], Any]

# Explicit devices: under a default device torch.compile may quietly run eagerly.
GPU = torch.device("cuda")
randn, rand, randint, arange = (
    partial(f, device=GPU) for f in (torch.randn, torch.rand, torch.randint, torch.arange)
)
compiled = partial(torch.compile, fullgraph=True, dynamic=False)
autocast = partial(torch.autocast, "cuda", BF16, cache_enabled=False)

CONVOLVING = ("conv", "resnet", "sd_", "vit")
torch.backends.cudnn.benchmark = True
# f32 is f32 on both sides.
torch.backends.cudnn.allow_tf32 = False


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def event_ms(step: Step, calls: int) -> float:
    """The GPU's time for one of so many calls in a row."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        step()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / calls


def measure(
    workload: str, variant: str, step: Step, runs: int = 20, inner: int = 1, graph: bool = False
) -> None:
    row: dict[str, object] = {"workload": workload, "variant": variant}
    try:
        # cuDNN times its convolutions when it first meets them, which is in the eager variant.
        with turn() if variant == "eager" and workload.startswith(CONVOLVING) else nullcontext():
            step = graphed(step) if graph else step
            step()
            torch.cuda.synchronize()
        release()
        torch.cuda.reset_peak_memory_stats()
        with turn():
            for _ in range(3):
                step()
            times = [event_ms(step, inner) for _ in range(runs)]
        row["ms"] = round(statistics.median(times), 4)
        row["min_ms"], row["max_ms"] = round(min(times), 4), round(max(times), 4)
        row["peak_MiB"] = round(torch.cuda.max_memory_allocated() / 2**20)
        row["reserved_MiB"] = round(torch.cuda.max_memory_reserved() / 2**20)
    except Exception as error:  # a peer's failure is a result too
        row["error"] = f"{type(error).__name__}: {error}"[:200]
    print(json.dumps(row), flush=True)
    del step
    # cuBLAS keeps a workspace for each stream that a graph used, which would count against later variants.
    torch._C._cuda_clearCublasWorkspaces()
    release()


def graphed(step: Step) -> Step:
    """Warm `step` up on a side stream, capture it and return its replay."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Step = graph.replay
    return replay


def training(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def measure_with_graph(workload: str, variant: str, step: Step, runs: int = 20, inner: int = 1) -> None:
    """Also in a CUDA graph, where no kernel waits for Python."""
    measure(workload, variant, step, runs, inner)
    measure(workload, f"{variant} + CUDA graph", step, runs, inner, graph=True)


def measure_variants(workload: str, make_step: Callable[[Wrap], Step], inner: int = 10) -> None:
    """The peer of `bench::measure`. Each variant makes its own tensors, so none counts against another."""
    variants: dict[str, Wrap] = {"eager": lambda f: f, "compiled": partial(torch.compile, dynamic=False)}
    for variant, wrap in variants.items():
        measure_with_graph(workload, variant, make_step(wrap), runs=7, inner=inner)
        release()


def peers_of(*makers: Callable[[Wrap], Step]) -> dict[str, Step]:
    """Workloads under the names of the functions that make their steps."""
    return {make.__name__: partial(measure_variants, make.__name__, make) for make in makers}
