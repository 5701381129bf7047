"""Holds a converted model to onnx's full check, and to its original in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

REFUSALS = (
    failures.Fail, failures.InvalidArgument, failures.InvalidGraph, failures.NotImplemented,
    failures.RuntimeException, onnx.checker.ValidationError, onnx.shape_inference.InferenceError,
)  # fmt: skip
"""What onnx and ONNX Runtime raise for a model or feeds that they do not take."""
NEWEST = 24
"""The newest opset that these tests ask ONNX Runtime to run."""


def checked_session(model):
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def assert_equal_outputs(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, list):
            assert_equal_outputs(got, wanted)
        elif wanted is None:
            assert got is None
        elif wanted.dtype.kind == "f":
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
            tolerance = largest * (4e-3 if wanted.dtype == np.float16 else 1e-5)
            np.testing.assert_allclose(got, wanted, 0, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
