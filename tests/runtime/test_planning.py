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


@pytest.mark.parametrize("optimize", [True, False])
def test_nodes_that_differ_in_one_thing_keep_their_own_results(optimize):
    g = gk.Graph()
    x, other = g.input("x", "float[N,6]"), g.input("other", "float[M,6]")
    for source in (x, other, -x):
        for target in ([-1, 2], [-1, 3]):
            reshaped = g.op.Reshape(source, np.array(target))
            for axis in (0, 1):
                joined = g.op.Concat(reshaped, reshaped, axis=axis)
                size = g.op.Gather(g.op.Shape(joined), np.array(axis))
                g.output(g.op.Range(np.array(0), size, np.array(1)))
    session = gk.Session(gk.Model(g), gk.SessionOptions(optimize=optimize))
    for n, m in [(2, 2), (3, 3), (4, 5), (7, 6), (1, 0)]:
        results = session.run([np.ones((rows, 6), np.float32) for rows in (n, m)])
        sizes = [2 * s for rows in (n, m, n) for s in (3 * rows, 2, 2 * rows, 3)]
        assert [y.tolist() for y in results.values()] == [list(range(size)) for size in sizes]


def test_each_of_two_alike_nodes_pins_the_value_that_its_rule_cannot_follow():
    g = gk.Graph()
    x = g.input("x", "float[1,1,N]")
    for source in (x, -x):
        scales = g.op.Sqrt(g.op.Cast(g.op.Shape(source), to=np.float32))
        g.output(g.op.Resize(source, None, scales))
    session = gk.Model(g).into_session()
    for root in (2, 3, 4, 3):
        first, second = session.run([np.ones((1, 1, root**2), np.float32)]).values()
        np.testing.assert_array_equal(first, np.ones((1, 1, root**3), np.float32), strict=True)
        np.testing.assert_array_equal(second, -first, strict=True)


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
