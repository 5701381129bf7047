"""The cost of graphs themselves: tiny sessions, building, growth with size, and long service."""

import functools
import gc
import io
from collections.abc import Callable, Iterator
from operator import call
from typing import TypeAlias

import numpy as np
import onnx_ir
import onnxruntime

import graphkit as gk
from benchmarks.report import Row
from benchmarks.startup import status_megabytes
from benchmarks.timing import compare, growth

Stage: TypeAlias = tuple[Callable[[int], object], Callable[..., object]]
"""What makes a subject of a given size, and the work to time on it."""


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


def replace_relus(model: gk.Model) -> None:
    model.rewrite(lambda x: x.relu(), lambda x: x.sigmoid())


def long_growth() -> Iterator[Row]:
    stages: dict[str, Stage] = {
        "build": (int, build),
        "sort": (backwards, gk.Model.check),
        "rewrite": (build, replace_relus),
        "optimise": (untidy, gk.Model.optimize),
        "save": (build, lambda model: model.save(io.BytesIO())),
    }
    for name, (prepare, work) in stages.items():
        small, large = growth(prepare, work, 10_000, rounds=5)
        yield Row(f"{name} 100,000 nodes", 1e3 * large, "10,000 nodes", 1e3 * small, target=15)


def many_outputs(width: int) -> gk.Model:
    g = gk.Graph()
    x = g.input("x", "float[2]")
    for index in range(width):
        g.output(x.relu(), f"y{index}")
    return gk.Model(g)


def split_and_joined(width: int) -> gk.Model:
    g = gk.Graph()
    parts = g.input("x", f"float[{width}]").split(width)
    g.output(g.op.Concat(*[part.relu() for part in parts], axis=0))
    return gk.Model(g)


def joined_to_one_value(width: int) -> gk.Model:
    g = gk.Graph()
    x = g.input("x", "float[2]")
    for index in range(width):
        g.output(g.op.Concat(g.input(f"a{index}", "float[2]"), x, axis=0).relu())
    return gk.Model(g)


def with_copy(model: gk.Model) -> tuple[gk.Model, gk.Model]:
    return model, model.copy()


def next_run(model: gk.Model, provider: str, reuse_outputs: bool = False) -> Callable[[], object]:
    """A session's first run, which plans it, or its second into the outputs of the first."""
    session = model.into_session(providers=[provider])
    feeds = [np.ones(value.shape, np.float32) for value in session.inputs]
    return functools.partial(session.run, feeds, out=session.run(feeds) if reuse_outputs else None)


def wide_growth() -> Iterator[Row]:
    stages: dict[str, Stage] = {
        "compose": (lambda n: with_copy(many_outputs(n)), lambda pair: gk.compose(*pair, {})),
        "run with out=": (lambda n: next_run(many_outputs(n), "numpy", reuse_outputs=True), call),
        "rewrite": (split_and_joined, replace_relus),
        "diff": (lambda n: with_copy(split_and_joined(n)), lambda pair: gk.diff(*pair)),
        "plan a split on OpenCL": (lambda n: next_run(split_and_joined(n), "opencl"), call),
        "plan joins on OpenCL": (lambda n: next_run(joined_to_one_value(n), "opencl"), call),
    }
    for name, (prepare, work) in stages.items():
        small, large = growth(prepare, work, 400, rounds=3)
        yield Row(f"{name}, 4,000 wide", 1e3 * large, "400 wide", 1e3 * small, target=15)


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
    "long growth": long_growth,
    "wide growth": wide_growth,
    "long service": long_service,
}
