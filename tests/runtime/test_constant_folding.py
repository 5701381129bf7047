"""The optimiser and the planner fold the same nodes, each within its own budget."""

import numpy as np
import pytest

import graphkit as gk

W = np.array([0, 2, 3], np.float32)


def words(g):
    return g.op.StringConcat(np.array(["a"], object), np.array(["b"], object))


def counted(g):
    return g.op.Counted(W)


@pytest.mark.parametrize(
    ("opset", "build", "by_optimiser", "by_planner"),
    [
        (20, lambda g: g.op.Dropout(W, np.float32(0.5), np.array(False)), True, True),
        (20, lambda g: g.op.Dropout(W, np.float32(0.5), np.array(True)), False, False),
        (6, lambda g: g.op.Dropout(W, is_test=1), True, True),
        (6, lambda g: g.op.Dropout(W, is_test=0), False, False),
        (20, lambda g: g.op.RandomUniformLike(W), False, False),
        (5, lambda g: g.op.Neg(W, consumed_inputs=[0]), True, True),
        (20, lambda g: g.op.NonZero(W), True, True),
        (20, words, False, False),
        (20, counted, False, False),
        # A file should stay small, but a session may spend memory to save time.
        (20, lambda g: g.op.Tile(W, np.array([100_000])), False, True),
        (20, lambda g: g.op.DequantizeLinear(np.int8([1]), np.float32(2)), False, True),
    ],
)
def test_what_is_folded(opset, build, by_optimiser, by_planner):
    ops = gk.Registry()
    signature = {"domain": "my", "inputs": {"x": "float"}, "outputs": {"y": "float"}}
    ops.op("Counted", infer=lambda x: x, **signature)(lambda x: x + 1)
    g = gk.Graph(opset=opset, registry=ops)
    result = build(g)
    result = result[0] if isinstance(result, tuple) else result
    op_type, label = result.producer.op_type, result.producer.label
    g.output(g.op.Concat(result, g.input("x", gk.TensorType(result.dtype)), axis=0), "y")
    model = gk.Model(g)
    session = model.into_session(providers=["numpy"])
    session.run(outputs=[result])
    assert (session.placement[label] == "plan") is by_planner
    assert (not model.optimize().graph.find(op_type)) is by_optimiser
