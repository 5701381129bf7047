"""Models, data and checks that tests in several folders share."""

import functools
import json
import os
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"


def require_opencl():
    """Without a working device a test fails in CI, and is skipped elsewhere."""
    if not any(device.works for device in gk.devices()):
        _lack("no OpenCL device works")


def require_program(name):
    """Without the program a test fails in CI, and is skipped elsewhere."""
    if shutil.which(name) is None:
        _lack(f"{name} is not installed")


def _lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def cases():
    """The models of tests/cases by name, each as (path, [(feeds, expected outputs), ...])."""
    return {
        path.parent.name: (path, _runs(path.with_name("data.json")))
        for path in sorted(CASES.glob("*/model.onnxtxt"))
    }


def _runs(path):
    def arrays(entries):
        return {
            name: np.array(entry["data"], object).astype(entry["dtype"]).reshape(entry["shape"])
            for name, entry in entries.items()
        }

    runs = json.loads(path.read_text())["runs"]
    return [(arrays(run["inputs"]), arrays(run["outputs"])) for run in runs]


@functools.cache
def node_cases():
    """The node tests that the onnx package generates; kept on disk, as that takes a while."""
    path = ROOT / ".pytest_cache" / f"node-cases-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            generated = collect_testcases(None)
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(generated))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def run_onnxruntime(model, feeds):
    """ONNX Runtime's outputs by name, for a gk.Model or a path."""
    source = model.to_proto().SerializeToString() if isinstance(model, gk.Model) else str(model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Its optimiser has faults of its own: it takes cases/layernorm_lookalike for a LayerNorm.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(actual, expected, tolerance=1e-4):
    """Outputs agree in names, dtypes and shapes, and within `tolerance` of the largest value."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(actual[name], wanted, 0, tolerance * largest, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


def placed_on(session):
    """The providers that ran nodes in the latest run."""
    return set(session.placement.values()) - {"plan"}


def run_stages(stages, feeds, relay=True, run=run_onnxruntime):
    """The values that a split model's stages give, each fed from those before it."""
    values = dict(feeds)
    for stage in stages:
        if relay:
            values = run(stage, values)
        else:
            values |= run(
                stage, {v.name: values[v.name] for v in stage.graph.inputs if v.name in values}
            )
    return values
