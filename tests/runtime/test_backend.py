import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit import backend
from tests.runtime import opencl_node_tests
from tests.runtime.node_tests import failure, run_all, unexplained
from tests.support import node_cases, require_opencl


def test_the_node_tests_with_every_provider():
    failures = run_all(node_cases(), None)
    assert unexplained(failures) == {}
    assert len(failures) <= 0.015 * len(node_cases())


def wrong_results(failures):
    declined = "none of the providers"
    return unexplained({name: e for name, e in failures.items() if declined not in str(e)})


def test_the_node_tests_with_numpy_alone():
    failures = run_all(node_cases(), ["numpy"])
    assert wrong_results(failures) == {}
    assert len(failures) <= 0.08 * len(node_cases())


def test_a_sample_of_the_node_tests_known_to_pass_on_opencl_alone():
    require_opencl()
    cases = opencl_node_tests.sample()
    assert len(cases) >= 100
    assert run_all(cases, ["opencl"]) == {}


def test_opencl_declines_the_node_tests_that_it_does_not_pass():
    require_opencl()
    listed = opencl_node_tests.listed()
    others = [case for case in node_cases() if case.name not in listed]
    assert wrong_results(run_all(others, ["opencl"])) == {}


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
