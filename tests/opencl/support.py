"""Runs models on OpenCL alone and compares them with ONNX Runtime or with given arrays."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import attrs
import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from graphkit.providers.opencl.device.discovery import open_device
from tests.support import ROOT, require_program

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-9}


def sample(shape, dtype=np.float32, seed=0, low=-9, high=9):
    """Seeded values: normal for floats, in [low, high) for integers."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(max(low, np.iinfo(dtype).min), high, shape), dtype)


def use_kernels(monkeypatch, name):
    """Force a row of kernels. No GPU gets a CPU's, and they crash the compiler of Mesa's driver."""
    if name != "gpu" and open_device(None)[0].type != "cpu":
        pytest.skip("the device is not a CPU")
    name, without, _ = name.partition(" without dot products")
    if without:
        device = open_device(None)[1]
        monkeypatch.setattr(device, "capabilities", attrs.evolve(device.capabilities, dot_widths=0))
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", name)


def require_float64():
    if not open_device(None)[1].capabilities.has_double:
        pytest.skip("the device has no float64")


def opencl_session(model, **options):
    """A session on OpenCL alone. It does not optimise, so the provider sees every node."""
    return gk.Session(model, gk.SessionOptions(optimize=False, **options), providers=["opencl"])


def run_onnxruntime(model, feeds, outputs=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = outputs or [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_close(actual, expected, name="", tolerance=None):
    """Floats agree relative to the largest finite value; all else exactly."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def run_on_opencl(model, feeds):
    session = opencl_session(model)
    outputs = session.run(feeds)
    assert set(session.placement.values()) - {"plan"} == {"opencl"}
    return outputs


def check(model, feeds, tolerance=None):
    """Compare OpenCL with ONNX Runtime on a Model, a ModelProto or ONNX text."""
    if isinstance(model, str):
        model = onnx.parser.parse_model(model)
    elif not isinstance(model, onnx.ModelProto):
        model = model.to_proto()
    actual = run_on_opencl(model, feeds)
    for name, expected in run_onnxruntime(model, feeds).items():
        assert_close(actual[name], expected, name, tolerance)
    return actual


def profile(model, feeds):
    """The events of one run on OpenCL."""
    return _events(opencl_session(model), feeds)


def kernels_run(session, feeds):
    """The details of each launch of a session's run."""
    return [event["args"] for event in _events(session, feeds) if "kernel" in event.get("args", {})]


def _events(session, feeds):
    with tempfile.TemporaryDirectory() as folder:
        session.start_profiling(str(Path(folder) / "trace"))
        session.run(feeds)
        return json.loads(Path(session.end_profiling()).read_text())


def launches(model, feeds):
    """The operator types that each launch of a run covers."""
    events = profile(model, feeds)
    return [event["args"]["op_types"] for event in events if "op_types" in event.get("args", {})]


def programs_built():
    """How many programs this process has built on the default device."""
    return open_device(None)[1].programs_built


def run_under_oclgrind(module):
    """Runs a module, which prints its platform, on a simulator that reports races and faults."""
    require_program("oclgrind")
    command = ["oclgrind", "--data-races", sys.executable, "-m", module]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.strip()) == (0, "Oclgrind"), done.stderr
    assert done.stderr == ""


class Cases:
    """Many small cases in one model, since each program that a driver builds takes a while."""

    def __init__(self, opset=22):
        self.graph = gk.Graph(opset=opset)
        self.op = self.graph.op
        self.feeds = {}
        self._expected = {}

    @property
    def model(self):
        return gk.Model(self.graph.copy())

    def feed(self, array):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = array = np.asarray(array)
        return self.graph.input(name, array.dtype, array.shape)

    def random(self, *shape, dtype=np.float32, **limits):
        return self.feed(sample(shape, dtype, len(self.feeds), **limits))

    def weight(self, *shape, dtype=np.float32):
        return self.graph.constant(sample(shape, dtype, sum(shape) + len(self.graph.nodes)))

    def add(self, outlet, expected=None):
        """A result to check: against `expected` if given, else against ONNX Runtime."""
        name = f"out{len(self._expected)}_{outlet.producer.op_type}"
        self.graph.output(outlet, name)
        self._expected[name] = expected

    def check(self, tolerance=None):
        model = self.model
        actual = run_on_opencl(model, self.feeds)
        expected = dict(self._expected)
        if asked := [name for name, value in expected.items() if value is None]:
            # ONNX Runtime refuses a model in which it lacks a kernel for any node.
            model.graph.set_outputs(asked)
            for node in reversed(list(model.graph.nodes)):
                if not any(outlet.is_used for outlet in node.outputs if outlet is not None):
                    node.remove()
            expected |= run_onnxruntime(model.to_proto(), self.feeds)
        for name, value in expected.items():
            assert_close(actual[name], value, name, tolerance)
