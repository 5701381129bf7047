"""Nodes left and time taken by optimize, beside onnxslim and onnxscript's optimiser.

Each tool is timed from a file to a file, and ONNX Runtime checks what graphkit gives.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import onnx
import onnxscript.optimizer
import onnxslim

import graphkit as gk
from benchmarks.inference import check, onnxruntime_run
from benchmarks.report import Row
from benchmarks.timing import compare
from benchmarks.workloads import workload

TOOLS: dict[str, Callable[[Path, Path], object]] = {
    "graphkit": lambda source, target: gk.load(source).optimize().save(target),
    "onnxslim": lambda source, target: onnx.save(onnxslim.slim(onnx.load(source)), target),
    "onnxscript": lambda source, target: onnx.save(
        onnxscript.optimizer.optimize(onnx.load(source)), target
    ),
}


def measure(name: str) -> Iterator[Row]:
    source, feeds = workload(name)
    with tempfile.TemporaryDirectory() as folder:
        targets = {tool: Path(folder, f"{tool}.onnx") for tool in TOOLS}
        seconds = compare(
            {t: partial(call, source, targets[t]) for t, call in TOOLS.items()}, blocks=3
        )
        nodes = {tool: len(onnx.load(target).graph.node) for tool, target in targets.items()}
        optimised, original = (
            onnxruntime_run(path, feeds) for path in (targets["graphkit"], source)
        )
        check(name, "optimize", optimised(), original())
    for peer, target in (("onnxslim", 1 / 3), ("onnxscript", None)):
        yield Row(f"optimise {name}, nodes left", nodes["graphkit"], peer, nodes[peer], "nodes", 1)
        yield Row(
            f"optimise {name}", 1e3 * seconds["graphkit"], peer, 1e3 * seconds[peer], "ms", target
        )


JOBS = {f"optimize {name}": partial(measure, name) for name in ("minilm", "piper")}
