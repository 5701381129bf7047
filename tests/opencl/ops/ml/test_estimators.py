import json
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.ml import cases as ml
from tests.opencl.support import programs_built, run_under_oclgrind
from tests.ops.ml.estimators import labels, machine, named_trees, one_node, positioned_trees, rows
from tests.support import assert_close, placed_on, run_onnxruntime


def test_trees_and_machines(family):
    cases = ml.Estimators()
    ml.add_trees(cases, 70)
    ml.add_machines(cases, 70)
    cases.check()


def test_rarer_attributes_and_shapes():
    cases = ml.Estimators()
    ml.add_more_trees(cases)
    ml.add_more_machines(cases)
    cases.check()


def test_version_five():
    cases = ml.Estimators(version=5)
    ml.add_version_five(cases)
    cases.check()


@pytest.mark.parametrize("kernels", ["avx512", "gpu"])
def test_the_kernels_are_free_of_races_and_stray_accesses(kernels, monkeypatch):
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", kernels)
    run_under_oclgrind("tests.opencl.ops.ml.cases")


def test_only_large_batches_go_to_the_device_and_they_share_one_program():
    trees = named_trees("target", [0])
    model, _ = one_node("TreeEnsembleRegressor", rows(), n_targets=1, **trees)
    session, built = gk.Session(model), None
    for count, provider in [(5000, "opencl"), (3, "numpy"), (0, "numpy"), (7001, "opencl")]:
        assert_close(session.run([rows(count)]), run_onnxruntime(model, {"x0": rows(count)}), 1e-6)
        assert placed_on(session) == {provider}
        built = built or programs_built()
    assert programs_built() == built


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("TreeEnsembleClassifier", named_trees("class", range(3), 3)),
        ("SVMClassifier", machine((3, 1, 5))),
    ],
)
def test_string_labels_do_not_keep_a_classifier_from_the_device(op_type, attributes, tmp_path):
    model, feeds = one_node(op_type, rows(), **attributes, **labels(3, as_strings=True))
    session = gk.Session(model, providers=["opencl", "numpy"])
    session.start_profiling(str(tmp_path / "trace"))
    assert_close(session.run(feeds), run_onnxruntime(model, feeds))
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [op_type] in [event.get("args", {}).get("op_types") for event in events]
    assert list(session.placement) == session.execution_order


@pytest.mark.parametrize(
    ("op_type", "x", "attributes"),
    [
        ("TreeEnsemble", rows(), positioned_trees(2, modes=[0, 6])),
        ("TreeEnsemble", rows(dtype=float), positioned_trees(2, np.float64)),
        ("SVMClassifier", rows(dtype=float), machine((4, 3)) | labels(2)),
    ],
)
def test_sets_and_doubles_are_left_to_numpy(op_type, x, attributes):
    model, feeds = one_node(op_type, x, **attributes)
    session = gk.Session(model, providers=["opencl", "numpy"])
    assert_close(session.run(feeds), run_onnxruntime(model, feeds))
    assert placed_on(session) == {"numpy"}
