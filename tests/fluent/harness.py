"""Builds fluent expressions, runs them on ONNX Runtime, and holds the results to numpy's."""

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest

from graphkit.formats import module_to_proto
from graphkit.ir import Graph, Module
from graphkit.ops import newest_version
from graphkit.types import shapes_conflict

NEWEST = newest_version("")
every_opset = pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 18, 22, NEWEST])


def sample(*shape, dtype=np.float32, seed=0):
    """Repeatable values of both signs, a few units in size."""
    return np.random.default_rng([seed, *shape]).normal(scale=3, size=shape).astype(dtype)


def run(graph, feeds):
    """A graph's outputs. Declared sizes are dropped, so that feeds may have other ones."""
    proto = module_to_proto(Module(graph))
    del proto.graph.value_info[:]
    for info in (*proto.graph.input, *proto.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    if all(value.shape is not None for value in (*graph.inputs, *graph.outputs)):
        onnx.checker.check_model(proto)
    if graph.opset == NEWEST:
        # ONNX Runtime trails the onnx package by a few opsets.
        return onnx.reference.ReferenceEvaluator(proto).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def check(opset, cases, *arrays, resized=None, shapes=None, atol=2e-6):
    """Each case is a function of outlets and arrays alike, or a pair: fluent, then numpy.

    The graph is built for `arrays` (or `shapes`), and must hold for `resized` as well.
    """
    graph = Graph("cases", opset=opset)
    shapes = shapes or [array.shape for array in arrays]
    inputs = [graph.input(f"x{i}", a.dtype, shapes[i]) for i, a in enumerate(arrays)]
    pairs = [case if isinstance(case, tuple) else (case, case) for case in cases]
    outputs = [graph.output(build(*inputs), f"y{i}") for i, (build, _) in enumerate(pairs)]
    for given in (arrays, resized) if resized else (arrays,):
        with np.errstate(all="ignore"):
            results = run(graph, {f"x{i}": array for i, array in enumerate(given)})
            wanted = [np.asarray(compute(*given)) for _, compute in pairs]
        for (build, _), outlet, result, expected in zip(
            pairs, outputs, results, wanted, strict=True
        ):
            where = f"{outlet.name}, from line {build.__code__.co_firstlineno}"
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), where
            assert outlet.dtype == expected.dtype, where
            assert given is resized or not shapes_conflict(outlet.shape, expected.shape), where
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, 2e-5, atol, err_msg=where)
            else:
                np.testing.assert_array_equal(result, expected, err_msg=where)
