"""Nodes left and time taken by optimize, beside onnxslim and onnxscript's optimiser.

    pip install onnxslim onnxscript
    python -m benchmarks.optimize [workload ...]

Each tool is timed from a file to a file, and ONNX Runtime checks what it gives.
"""

from __future__ import annotations

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import onnxslim

import graphkit as gk
from benchmarks.timing import compare
from benchmarks.workloads import Feeds, workload

TOOLS: dict[str, Callable[[Path, Path], object]] = {
    "graphkit": lambda source, target: gk.load(source).optimize().save(target),
    "onnxslim": lambda source, target: onnx.save(onnxslim.slim(onnx.load(source)), target),
    "onnxscript": lambda source, target: onnx.save(
        onnxscript.optimizer.optimize(onnx.load(source)), target
    ),
}
TOLERANCE = 1e-4


def run(proto: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    return max(
        float(np.abs(a - b).max() / np.abs(b).max()) if a.shape == b.shape else np.inf
        for a, b in pairs
    )


def measure(name: str, folder: Path) -> None:
    source, feeds = workload(name)
    targets = {tool: folder / f"{tool}.onnx" for tool in TOOLS}
    rivals = {tool: functools.partial(call, source, targets[tool]) for tool, call in TOOLS.items()}
    seconds = compare(rivals, blocks=3)
    original = onnx.load(source)
    expected = run(original, feeds)
    print(f"{name}: {len(original.graph.node):,} nodes")
    for tool, target in targets.items():
        result = onnx.load(target)
        error = relative_error(run(result, feeds), expected)
        print(
            f"  {tool:<10} {len(result.graph.node):>6,} nodes  {seconds[tool]:6.2f} s  "
            f"{seconds[tool] / seconds['onnxslim']:.2f} of onnxslim's time  error {error:.1e}"
        )
        if tool == "graphkit" and not error <= TOLERANCE:
            raise SystemExit(f"optimize changed the outputs of {name}")


def chain(size: int) -> gk.Model:
    """A model of `size` nodes, with work for several passes in every ten."""
    g = gk.Graph()
    x = g.input("x", "float[N,4]")
    for index in range(size // 10):
        turned = x.transpose().transpose().identity()
        x = g.op.Reshape(turned.relu() + x.relu(), g.op.Shape(x)) * g.constant(index + 2.0).neg()
    g.output(x, "y")
    return gk.Model(g)


def measure_scaling() -> None:
    seconds = {}
    for size in (10_000, 100_000):
        samples = []
        for _ in range(3):
            model = chain(size)
            start = time.process_time()
            model.optimize()
            samples.append(time.process_time() - start)
        seconds[size] = min(samples)
        print(f"a chain of {size:,} nodes: {seconds[size]:.2f} s")
    print(f"  ten times the nodes take {seconds[100_000] / seconds[10_000]:.1f} times as long")


if __name__ == "__main__":
    for each in sys.argv[1:] or ("minilm", "piper", "scaling"):
        if each == "scaling":
            measure_scaling()
        else:
            with tempfile.TemporaryDirectory() as folder:
                measure(each, Path(folder))
