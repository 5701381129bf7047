"""Holds one of ONNX Runtime's own operators to ONNX Runtime."""

import numpy as np
import onnx

import graphkit as gk
from tests.support import assert_close, run_onnxruntime


class Fed:
    """An input that is fed, where other arrays are constants. `shape` may name its sizes."""

    def __init__(self, array, shape=None):
        self.array, self.shape = array, array.shape if shape is None else shape


def one_node(op_type, *inputs, domain="com.microsoft", opset=17, outputs=1, **attributes):
    """A model of one node, and its feeds."""
    g, feeds, operands = gk.Graph(opset=opset), {}, []
    for index, given in enumerate(inputs):
        if isinstance(given, Fed):
            feeds[f"x{index}"] = given.array
            given = g.input(f"x{index}", given.array.dtype, given.shape)
        operands.append(given)
    results = g.op(op_type, *operands, domain=domain, outputs=outputs, **attributes)
    for index, result in enumerate([results] if isinstance(results, gk.Outlet) else results):
        g.output(result, f"y{index}")
    return gk.Model(g), feeds


def assert_like_onnxruntime(model, feeds, providers=("numpy",), tolerance=1e-4):
    """Its results, its stated shapes and its standard form all agree with ONNX Runtime."""
    expected = run_onnxruntime(model, feeds)
    assert_close(model.into_session(providers=providers).run(feeds), expected, tolerance)
    for value in model.graph.outputs:
        assert value.dtype == expected[value.name].dtype
        for stated, size in zip(value.shape, np.shape(expected[value.name]), strict=True):
            assert isinstance(stated, str) or stated == size
    standard = model.copy().to_standard()
    assert all(node.schema.is_standard for node in standard.graph.all_nodes())
    onnx.checker.check_model(standard.to_proto(), full_check=True)
    assert_close(run_onnxruntime(standard, feeds), expected, tolerance)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(dtype, *shape, seed=0, limit=None):
    """`limit` keeps weights small enough that ONNX Runtime's 16-bit sums do not saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = (max(low, -limit), min(high, limit)) if limit else (low, high)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True)


def batch(array):
    """Fed, with an open first axis."""
    return Fed(array, ("N", *array.shape[1:]))
