"""What users stored with a release opens whole. Never write a release's files again."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from graphkit import testing

STORED = Path(__file__).parent / "9ddd041"


def build():
    scale = gk.Function("scale", domain="local", attrs={"alpha": 2.0})
    scale.output(scale.input("v") * scale.attr("alpha"))
    g = gk.Graph("stored")
    x = g.input("x", "float[N,16]")
    weights = g.initializer("w", np.linspace(-1, 1, 512, dtype=np.float32).reshape(16, 32))
    shifted = x @ weights + g.initializer("gain", np.float32(0.5), overridable=True)
    h = scale(shifted.relu(), alpha=3.0)
    chosen = g.if_(h.sum() > 0, lambda: h + 1, lambda: h - 1)
    g.output(g.loop(lambda i, go, a: (go, a * 0.5), state=[chosen], trips=3).softmax(-1), "y")
    return gk.Model(g)


def open_stored(name):
    if name.endswith(".pickle"):
        return pickle.loads((STORED / name).read_bytes())
    if name.endswith(".py"):
        return runpy.run_path(str(STORED / name))["build"]()
    return gk.load(STORED / name)


def assert_gives_the_stored_result(session):
    _, ((feeds, expected),) = testing.load_test_case(STORED / "case")
    np.testing.assert_allclose(session.run(feeds)["y"], expected["y"], rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "model.onnx", "model.onnxtxt", "model.json", "model.textproto", "external.onnx",
        "case/model.onnx", "source.py", "built.pickle", "loaded.pickle",
    ],
)  # fmt: skip
def test_a_stored_model_opens(name):
    model = open_stored(name)
    testing.assert_same_structure(build(), model)
    assert_gives_the_stored_result(model.into_session())


def test_a_pickled_session_runs():
    assert_gives_the_stored_result(open_stored("session.pickle"))


def test_a_stored_snapshot_matches():
    testing.assert_matches_snapshot(build(), STORED / "snapshot.txt")
