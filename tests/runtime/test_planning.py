"""What planning shares, defers and assembles by hand behaves as if it did not."""

import gc
import weakref

import numpy as np
import pytest

import graphkit as gk
from graphkit.runtime.planning import op_facts


def test_repeated_shape_arithmetic_is_done_once_and_only_where_it_is_the_same(monkeypatch):
    g = gk.Graph()
    x = g.input("x", "float[N,M]")
    for index, start in enumerate([0, 1, 0, 1]):
        g.output(g.op.Cast(g.op.Shape(x, start=start), to=np.float32), f"y{index}")
    g.output(g.op.Cast(g.op.Shape(x, start=0), to=np.int32), "ints")
    folded, fold = [], op_facts.folded
    monkeypatch.setattr(op_facts, "folded", lambda op, *rest: folded.append(op) or fold(op, *rest))
    session = gk.Model(g).into_session()
    for rows in (2, 4):
        folded.clear()
        results = session.run([np.ones((rows, 3), np.float32)])
        assert [y.tolist() for y in results.values()] == [[rows, 3], [3], [rows, 3], [3], [rows, 3]]
        assert results["ints"].dtype == np.int32
        assert not np.shares_memory(results["y0"], results["y2"])
        # The second plan traces the rows, so only what follows from the columns is a constant.
        assert len(folded) == (5 if rows == 2 else 2)


def test_a_region_is_an_ordinary_graph():
    g = gk.Graph()
    x = g.input("x", "float[N]")
    shifted = g.op.Add(x, g.initializer("w", np.ones(1, np.float32)), name="add")
    g.output(g.op.Mul(shifted, shifted, name="mul"), "y")
    regions = []

    class Onlooker(gk.Provider):
        def claim(self, graph):
            regions.append(graph)
            return []

        def compile(self, region):
            raise AssertionError

    gk.Model(g).into_session(providers=[Onlooker(), "numpy"]).run([[1, 2]])
    (region,) = regions
    add, mul = region.node("add"), region.node("mul")
    assert region["x"].is_input
    assert region["x"].declared_type == gk.parse_type("float[2]")
    assert region.initializers == [region["w"]]
    assert region["w"].value.tolist() == [1]
    assert add.outputs[0].consumers == [mul]
    assert region["y"].producer is mul
    assert region["y"].is_output
    assert not add.outputs[0].is_output
    add.bypass()
    assert gk.Model(region).check().into_session().run([[2, 3]])["y"].tolist() == [4, 9]


@pytest.mark.parametrize("trips", [1, 50])
def test_placement_covers_a_loop_and_shows_in_the_context(trips):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    looped = g.loop(lambda i, go, v: (go, g.op.Neg(v, name="inner")), [x], trips, name="loop")
    g.output(g.op.Relu(looped, name="last"))
    seen = {}

    class Last(gk.Provider, gk.Executable):
        def claim(self, graph):
            return [[node] for node in graph.find("Relu")]

        def compile(self, region):
            return self

        def run(self, inputs, context):
            seen.update(context.placement)
            return inputs

    session = gk.Model(g).into_session(providers=[Last(), "numpy"])
    session.run([[1, 2]])
    assert seen == session.placement
    assert seen.items() >= {"loop": "numpy", "inner": "numpy", "last": "custom"}.items()
    session.placement.clear()
    assert session.placement == seen


def test_a_dropped_session_frees_its_providers_with_no_collection():
    class Idle(gk.Provider):
        def claim(self, graph):
            return []

        def compile(self, region):
            raise AssertionError

    g = gk.Graph()
    g.output(-g.input("x", "float[2]"))
    provider = Idle()
    gone = weakref.ref(provider)
    gc.disable()
    try:
        gk.Model(g).into_session(providers=[provider, "numpy"]).run([[1, 2]])
        del provider
        assert gone() is None
    finally:
        gc.enable()
