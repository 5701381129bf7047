"""Runs one node on its numpy kernel and on ONNX Runtime, and holds the two together."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from graphkit.ops import as_attributes, bind_kernel, standard_schema


def _read_only(value):
    if isinstance(value, list):
        return [_read_only(item) for item in value]
    if value is None:
        return None
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def run_kernel(op_type, opset, *inputs, outputs=1, **attrs):
    """The list of a kernel's outputs. Its inputs are read-only; None is an omitted one."""
    schema = standard_schema("", op_type, opset)
    run = bind_kernel(schema, as_attributes(schema, attrs), outputs)
    with np.errstate(all="ignore"):
        return run(*map(_read_only, inputs))


def _value_info(name, value):
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


def run_onnxruntime(op_type, opset, *inputs, outputs=1, **attrs):
    """The list of ONNX Runtime's outputs for the same node."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: _read_only(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(outputs)]
    attrs = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attrs.items()
    }
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attrs)],
        op_type,
        [_value_info(name, value) for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    """Equal dtypes, shapes and values, through lists. Only floats get the tolerance."""
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, rtol, atol)
        return
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(op_type, opset, *inputs, outputs=1, rtol=1e-5, atol=1e-6, **attrs):
    """Assert that the kernel agrees with ONNX Runtime, and return the kernel's outputs."""
    actual = run_kernel(op_type, opset, *inputs, outputs=outputs, **attrs)
    expected = run_onnxruntime(op_type, opset, *inputs, outputs=outputs, **attrs)
    assert_same(actual, expected, rtol, atol)
    return actual


def sample(*shape, dtype=np.float32, seed=0):
    """Repeatable values of both signs (where the dtype has them), a few units in size."""
    values = np.random.default_rng([seed, *shape]).normal(scale=3, size=shape)
    return np.asarray(np.abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def ints(*values):
    """A vector of int64."""
    return np.array(values, np.int64)
