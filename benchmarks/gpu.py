"""The time of one run on an NVIDIA GPU, beside PyTorch in float32. Outputs are checked.

Each run takes numpy arrays and returns one. These jobs are listed only where PyTorch is installed;
they also need torchvision and transformers.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import graphkit as gk
from benchmarks.inference import Run, check
from benchmarks.report import Row
from benchmarks.timing import compare
from benchmarks.torch_models import MODELS, build
from benchmarks.workloads import Feeds

if TYPE_CHECKING:
    from torch.nn import Module


def eager_run(network: Module, feeds: Feeds) -> Run:
    import torch

    inputs = [torch.from_numpy(array) for array in feeds.values()]
    return lambda: network(*[tensor.cuda() for tensor in inputs]).cpu().numpy()


def replayed_run(network: Module, feeds: Feeds) -> Run:
    """The network as a CUDA graph, which spares PyTorch its Python and its launches."""
    import torch

    inputs = [torch.from_numpy(array) for array in feeds.values()]
    placed = [tensor.cuda() for tensor in inputs]
    network(*placed)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = network(*placed)

    def run() -> np.ndarray:
        for place, tensor in zip(placed, inputs, strict=True):
            place.copy_(tensor)
        graph.replay()
        return output.cpu().numpy()

    return run


def measure(name: str) -> Iterator[Row]:
    import torch

    if not torch.cuda.is_available():
        print(f"Skipping {name} on a GPU: PyTorch finds no CUDA device.", file=sys.stderr)
        return
    torch.set_grad_enabled(False)
    # By default its convolutions round their operands to ten bits.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    network, exported, feeds = build(name)
    session = gk.Session(exported, gk.SessionOptions(device="gpu"), providers=["opencl"])
    rivals = {
        "graphkit": lambda: next(iter(session.run(feeds).values())),
        "PyTorch": eager_run(network.cuda(), feeds),
        "PyTorch, CUDA graph": replayed_run(network, feeds),
    }
    check(name, "graphkit", rivals["graphkit"](), rivals["PyTorch"]())
    seconds = compare(rivals, blocks=5, block_seconds=0.1)
    for peer in list(rivals)[1:]:
        yield Row(name, 1e3 * seconds["graphkit"], peer, 1e3 * seconds[peer])


JOBS = {
    f"gpu {name}": partial(measure, name) for name in MODELS if importlib.util.find_spec("torch")
}
