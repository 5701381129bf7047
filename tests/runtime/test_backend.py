import fnmatch

import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit import backend
from tests.runtime.node_tests import failure
from tests.support import node_cases, require_opencl

KNOWN_FAILURES = {
    "test_bernoulli*": "the expected values are one particular random draw",
    "test_logsoftmax_small_log_probability_*_expanded*": "the graph computes Log(1 + tiny), or 0",
    "test_attention_4d_causal_fp16_expanded": "float16 rounding is 1.2e-3 where 1e-3 is allowed",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count ceil_mode's overhang; ONNX Runtime fails it by the same amount"
    ),
    "test_loop16_seq_none": "onnx's runner cannot compare a sequence that holds a scalar",
}


def unexplained(failures):
    return {
        name: error
        for name, error in failures.items()
        if not any(fnmatch.fnmatch(name, pattern) for pattern in KNOWN_FAILURES)
    }


def run_all(cases, providers):
    return {case.name: error for case in cases if (error := failure(case, providers))}


def test_the_node_tests_with_every_provider():
    failures = run_all(node_cases(), None)
    assert unexplained(failures) == {}
    assert len(failures) <= 0.015 * len(node_cases())


@pytest.mark.parametrize(
    ("provider", "stride", "share"), [("numpy", 1, 0.92), ("opencl", 29, 0.45)]
)
def test_the_node_tests_with_one_provider(provider, stride, share):
    if provider == "opencl":
        require_opencl()
    # Most OpenCL cases compile a program of their own, so they are sampled.
    cases = node_cases()[::stride]
    failures = run_all(cases, [provider])
    wrong = {
        name: error for name, error in failures.items() if "none of the providers" not in str(error)
    }
    assert unexplained(wrong) == {}
    assert len(failures) <= (1 - share) * len(cases)


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = backend.run_node(node, [np.array([1, 5], np.int32), np.int32(3)], opset_version=13)
    assert outputs[0].tolist() == outputs["y"].tolist() == [1, 3]
    with pytest.raises(gk.DeviceError, match="CUDA"):
        backend.run_node(node, [np.ones(1), np.ones(())], "CUDA")


def test_an_expanded_operator_may_leave_out_an_optional_output():
    require_opencl()
    (case,) = (case for case in node_cases() if case.name == "test_sce_mean")
    assert failure(case, ["opencl"]) is None
