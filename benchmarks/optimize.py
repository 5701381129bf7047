"""Nodes left and time taken by optimize, beside onnxslim, onnxsim and onnxscript's optimiser.

Each tool is timed from a file to a file, and ONNX Runtime checks what graphkit gives.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import onnx
import onnxscript.optimizer
import onnxsim
import onnxslim

import graphkit as gk
from benchmarks.inference import check, load, onnxruntime_run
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
FLOAT_MODELS = (
    "distilbert", "distilbert-legacy", "dinov2", "mobilenet", "swin-legacy", "mobilevit-legacy",
    "mobilevit", "smollm", "smollm-fused", "minilm-fused", "minilm-resaved", "mobilenet-resaved",
    "silero",
)  # fmt: skip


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


def count_nodes(name: str) -> Iterator[Row]:
    """The nodes left in a model of the zoo, subgraphs included, beside the better peer's."""
    source, feeds = load(name)
    model = gk.load(source).optimize()
    with tempfile.TemporaryDirectory() as folder:
        model.save(target := Path(folder, "model.onnx"))
        check(name, "optimize", *(onnxruntime_run(path, feeds)() for path in (target, source)))
    peers = {"onnxslim": _count(onnxslim.slim(onnx.load(source)).graph)}
    # onnxsim refuses operators that ONNX Runtime takes at an opset that lacks them.
    with contextlib.suppress(onnx.checker.ValidationError):
        peers["onnxsim"] = _count(onnxsim.simplify(onnx.load(source))[0].graph)
    ours, best = len(list(model.graph.all_nodes())), min(peers, key=peers.__getitem__)
    yield Row(f"optimise {name}, nodes left", ours, best, peers[best], "nodes", 1)


def _count(graph: onnx.GraphProto) -> int:
    inner = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return len(graph.node) + sum(map(_count, inner))


JOBS = {f"optimize {name}": partial(measure, name) for name in ("minilm", "piper")} | {
    f"optimize zoo {name}": partial(count_nodes, name) for name in FLOAT_MODELS
}
