"""The cost of graphs themselves: tiny sessions, building, growth with size, and long service."""

import gc
import io
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir
import onnxruntime

import graphkit as gk
from benchmarks.report import Row
from benchmarks.startup import status_megabytes
from benchmarks.timing import compare


def tiny_session() -> Iterator[Row]:
    g = gk.Graph()
    g.output((g.input("x", "float[4]") + g.input("y", "float[4]")).relu())
    model, feeds = gk.Model(g), {name: np.ones(4, np.float32) for name in "xy"}
    saved = model.to_proto().SerializeToString()
    seconds = compare(
        {
            "ours": lambda: model.into_session().run(feeds),
            "theirs": lambda: onnxruntime.InferenceSession(saved).run(None, feeds),
        }
    )
    work = "session and one run of a two-node graph"
    yield Row(work, 1e3 * seconds["ours"], "ONNX Runtime", 1e3 * seconds["theirs"], target=1)


def build(size: int) -> gk.Model:
    """Pairs of an Add of a new weight and a Relu."""
    g, weights = gk.Graph(), np.ones(8, np.float32)
    value = g.input("x", "float[N,8]")
    for _ in range(size // 2):
        value = (value + weights).relu()
    g.output(value)
    return gk.Model(g)


def build_with_onnx_ir(size: int) -> onnx_ir.Model:
    weights, tape = np.ones(8, np.float32), onnx_ir.tape.Tape()
    value = x = onnx_ir.val("x", onnx_ir.DataType.FLOAT, ["N", 8])
    for index in range(size // 2):
        weight = tape.initializer(onnx_ir.tensor(weights, name=f"w{index}"))
        value = tape.op("Relu", [tape.op("Add", [value, weight])])
    graph = onnx_ir.Graph(
        [x], [value], nodes=tape.nodes, initializers=tape.initializers, opset_imports={"": 22}
    )
    return onnx_ir.Model(graph, ir_version=10)


def building() -> Iterator[Row]:
    def collected(work: Callable[[], object]) -> Callable[[], object]:
        """Each side pays for the collections during its work, and for that of its own garbage."""
        return lambda: (work(), gc.collect())

    seconds = compare(
        {
            "ours": collected(lambda: build(10_000).to_proto()),
            "theirs": collected(lambda: onnx_ir.to_proto(build_with_onnx_ir(10_000))),
        },
        blocks=9,
    )
    work = "build 10,000 nodes, type-checked, export and collect"
    yield Row(work, 1e3 * seconds["ours"], "onnx-ir", 1e3 * seconds["theirs"], target=0.8)


def backwards(size: int) -> gk.Model:
    g = gk.Graph().set_inputs([gk.Outlet("v0", "float[N,8]")]).set_outputs([f"v{size}"])
    for index in reversed(range(size)):
        g.add_node(gk.Node("Relu", [f"v{index}"], [f"v{index + 1}"]))
    return gk.Model(g)


def untidy(size: int) -> gk.Model:
    """A model with work for several passes in every ten nodes."""
    g = gk.Graph()
    x = g.input("x", "float[N,4]")
    for index in range(size // 10):
        turned = x.transpose().transpose().identity()
        x = g.op.Reshape(turned.relu() + x.relu(), g.op.Shape(x)) * g.constant(index + 2.0).neg()
    g.output(x)
    return gk.Model(g)


def growth() -> Iterator[Row]:
    stages: dict[str, tuple[Callable[[int], object], Callable[..., object]]] = {
        "build": (int, build),
        "sort": (backwards, gk.Model.check),
        "rewrite": (build, lambda model: model.rewrite(lambda x: x.relu(), lambda x: x.sigmoid())),
        "optimise": (untidy, gk.Model.optimize),
        "save": (build, lambda model: model.save(io.BytesIO())),
    }
    for name, (prepare, work) in stages.items():
        # The sizes take turns, since the machine's speed drifts over seconds.
        sizes = ([10_000] * 2 + [100_000] + [10_000] * 2) * 5
        samples = [(size, _milliseconds(prepare(size), work)) for size in sizes]
        small, large = (
            float(np.median([ms for size, ms in samples if size == wanted]))
            for wanted in (10_000, 100_000)
        )
        yield Row(f"{name} 100,000 nodes", large, "10,000 nodes", small, target=15)


def _milliseconds(subject: object, work: Callable[..., object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work(subject)
    return 1e3 * (time.perf_counter() - start)


def long_service() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    g = gk.Graph()
    hidden = (g.input("x", "float[N,256]") @ rng.random((256, 256), np.float32)).relu()
    g.output((hidden @ hidden.transpose()).softmax(axis=-1))
    session = gk.Model(g).into_session(providers=["opencl"])
    resident = []
    for runs in (1_000, 9_000):
        for rows in rng.integers(1, 500, runs):
            session.run([np.ones((rows, 256), np.float32)])
        resident.append(status_megabytes("VmRSS"))
    work = "memory after 10,000 runs with changing shapes"
    yield Row(work, resident[1], "after 1,000 runs", resident[0], "MB", 1.05)


JOBS = {
    "tiny session": tiny_session,
    "building": building,
    "growth": growth,
    "long service": long_service,
}
