"""Moving bytes in place of dequantised floats changes no result."""

import numpy as np
import pytest

import graphkit as gk

USUAL = (np.float32(0.3), np.uint8(7))


def both_ways(build, opset=21):
    """Checks a model against its own nodes, and gives the operators that were left to run."""
    graph = gk.Graph(opset=opset)
    levels = graph.input("x", "uint8", (1, 4, 8, 8))
    graph.output(build(graph.op, levels), "y")
    model, feeds = gk.Model(graph), [np.arange(256, dtype=np.uint8).reshape(1, 4, 8, 8)]
    session = gk.Session(model, providers=["numpy"])
    plain = gk.Session(model, gk.SessionOptions(optimize=False), providers=["numpy"])
    np.testing.assert_equal(session.run(feeds), plain.run(feeds))
    return [node.op_type for node in model.graph.nodes if session.placement[node.label] != "plan"]


def pooled(op, x):
    return op.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)


def test_equal_levels_leave_only_the_moves():
    def build(op, x):
        moved = pooled(op, op.DequantizeLinear(x, *USUAL))[:, 1:].transpose(0, 2, 3, 1).flatten(1)
        return op.QuantizeLinear(moved, *USUAL)

    assert both_ways(build) == ["MaxPool", "Slice", "Transpose", "Flatten"]


def test_each_part_of_a_concat_keeps_its_own_levels():
    def build(op, x):
        other = op.DequantizeLinear(x, np.float32(0.7), np.uint8(100))
        joined = op.DequantizeLinear(x, *USUAL).concat(pooled(op, other), axis=1)
        return op.QuantizeLinear(joined, *USUAL)

    assert both_ways(build).count("DequantizeLinear") == 1


@pytest.mark.parametrize(("scale", "opset"), [(-0.3, 21), (0, 21), (3e37, 21), (0.3, 11)])
def test_floats_stay_where_bytes_would_differ_or_are_not_allowed(scale, opset):
    def build(op, x):
        levels = np.float32(scale), np.uint8(7)
        return op.QuantizeLinear(pooled(op, op.DequantizeLinear(x, *levels)), *levels)

    assert both_ways(build, opset) == ["DequantizeLinear", "MaxPool", "QuantizeLinear"]


def test_floats_that_something_else_reads_are_moved_once():
    def build(op, x):
        moved = op.DequantizeLinear(x, *USUAL).flatten(1)
        return op.QuantizeLinear(moved, *USUAL).cast("float32") + moved

    assert both_ways(build)[:3] == ["DequantizeLinear", "Flatten", "QuantizeLinear"]
