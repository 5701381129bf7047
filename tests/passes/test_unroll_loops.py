import numpy as np
import pytest

import graphkit as gk
from graphkit.passes.optimizations import unroll_loops
from tests.edit.patterns import operators
from tests.support import assert_close, run_onnxruntime

FEEDS = {"x": np.arange(6, dtype=np.float32).reshape(2, 3) / 4}


def built(make, opset=17):
    g = gk.Graph(opset=opset)
    results = make(g, g.input("x", "float[2,3]"))
    for index, value in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(value, f"y{index}")
    return gk.Model(g)


def counted(g, x):
    def body(i, going, v):
        with g.scope("step"):
            return going, v.sin() * x + i.cast("float32"), v

    return g.loop(body, [x], trips=3)


def growing(g, x):
    return g.loop(lambda i, going, v: (going, v.concat(x, axis=0)), [x], trips=3)


def while_loop(g, x):
    return g.loop(lambda i, _, n, v: (n + 1 < 4, n + 1, v.cos()), [g.constant(0), x])


def nested(g, x):
    def body(i, going, v):
        inner = g.loop(lambda j, on, w: (on, w.tanh() + v), [v], trips=i + 1)
        return going, g.if_(inner.sum() > 9, lambda: inner - x, lambda: inner * 2)

    return g.loop(body, [x], trips=3)


def never(g, x):
    return g.loop(lambda i, going, v: (going, v.sin()), [x], trips=0)


def scanned(g, x):
    total, stack = g.scan(lambda s, row: (s + row, s * row), [x[0]], [x])
    stack.producer.attrs.update(
        scan_input_directions=[1], scan_output_directions=[1], scan_output_axes=[-1]
    )
    return total, stack


@pytest.mark.parametrize("opset", [12, 21])
@pytest.mark.parametrize("make", [counted, growing, while_loop, nested, never, scanned])
def test_a_loop_of_known_length_is_written_out(make, opset):
    model = built(make, opset)
    expected = run_onnxruntime(model, FEEDS)
    if make is not never:
        assert {"Loop", "Scan"} & set(operators(model.copy().optimize().graph))
    model.optimize("unroll_loops").check(portable=True)
    assert not {"Loop", "Scan"} & set(operators(model.graph))
    assert_close(run_onnxruntime(model, FEEDS), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: g.loop(lambda i, _, v: (v.sum() < 50, v + v), [x], trips=9),
        lambda g, x: g.loop(lambda i, c, v: (c, v + v), [x], trips=x.sum().cast("int64")),
        lambda g, x: g.loop(lambda i, c, v: (c, g.op.RandomUniformLike(v, seed=1.0)), [x], trips=2),
        lambda g, x: g.loop(lambda i, c, v: (c, v, v.sin()), [x], trips=0),
    ],
)
def test_any_other_loop_stays_as_it_is(make):
    model = built(make)
    before = model.to_text()
    assert model.optimize("unroll_loops").to_text() == before


def test_a_loop_that_is_too_long_stays_with_a_warning(monkeypatch):
    monkeypatch.setattr(unroll_loops, "MAX_NODES", 100)
    model = built(lambda g, x: g.loop(lambda i, c, v: (c, v.sin()), [x], trips=2**62))
    with pytest.warns(UserWarning, match="Did not unroll"):
        model.optimize("unroll_loops")
    assert operators(model.graph)[0] == "Loop"
