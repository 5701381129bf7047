import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphkit as gk
from graphkit.testing import (
    assert_equivalent,
    assert_matches_snapshot,
    assert_same_structure,
    export_test_case,
    generate_feeds,
    load_test_case,
    single_op,
)
from tests.support import assert_close, node_cases, run_onnxruntime

X = np.array([-1, 2], np.float32)


def test_single_op_makes_types_inputs_and_the_rest_constants():
    model = single_op("Clip", "float[N]", None, 1, opset=13).check(portable=True)
    assert model.into_session().run({"x0": X})["y0"].tolist() == [-1, 1]
    assert model.opset == 13


def test_single_op_with_several_outputs_or_another_domain():
    top = single_op("TopK", "float[5]", [2], largest=0)
    assert [(v.name, str(v.type)) for v in top.graph.outputs] == [
        ("y0", "float[2]"),
        ("y1", "int64[2]"),
    ]
    assert len(single_op("Dropout", "float[5]", outputs=2).graph.outputs) == 2
    assert single_op("Binarizer", "float[2]").graph.nodes[0].domain == "ai.onnx.ml"
    with pytest.raises(gk.GraphError, match="Add"):
        single_op("Add", "float[2]", "int64[2]")


def test_assert_equivalent_names_the_node_that_diverges():
    relu = single_op("Relu", "float[N,8]")
    assert_equivalent(relu, single_op("Max", "float[N,8]", 0))
    leaky = single_op("LeakyRelu", "float[N,8]", name="leak")
    assert_equivalent(relu, leaky, {"x0": np.ones((1, 8), np.float32)})
    assert_equivalent(relu, leaky, atol=0.1)
    with pytest.raises(AssertionError, match=r"(?s)first node to diverge is 'leak'.*seed 0"):
        assert_equivalent(relu, leaky)


def test_assert_same_structure_lists_the_changes():
    model = single_op("Elu", "float[2]", alpha=0.5)
    assert_same_structure(model, single_op("Elu", "float[2]", alpha=0.5, name="other"))
    with pytest.raises(AssertionError, match=r"alpha.*0\.5.*0\.25"):
        assert_same_structure(model, single_op("Elu", "float[2]", alpha=0.25))


def test_a_snapshot_is_short_and_still_sees_one_weight_change(tmp_path):
    weights, path = np.arange(1000, dtype=np.float32), tmp_path / "new" / "add.txt"
    model = single_op("Add", "float[1000]", weights)
    with pytest.raises(AssertionError, match="There is no snapshot"):
        assert_matches_snapshot(model, path)
    assert_matches_snapshot(model, path, update=True)
    assert_matches_snapshot(model, path)
    assert path.stat().st_size < 500
    with pytest.raises(AssertionError, match=r"\n-.*Add.*\n(.*\n)*\+.*Mul"):
        assert_matches_snapshot(single_op("Mul", "float[1000]", weights), path)
    weights[500] = 0
    with pytest.raises(AssertionError, match="digest"):
        assert_matches_snapshot(single_op("Add", "float[1000]", weights), path)


def two_paths(extra):
    g = gk.Graph()
    x = g.input("x", "float[100]")
    g.output(extra(x).exp(), "first")
    y = (x * np.arange(100, dtype=np.float32) + 1).relu().relu().relu()
    g.output(g.loop(lambda i, on, state: (on, state.tanh() + y + 1), [y], 2))
    return gk.Model(g)


def test_a_stable_snapshot_shows_only_what_changed(tmp_path):
    def unused_number(x):
        x.graph.remove(x.neg().producer)
        return x

    path = tmp_path / "model.txt"
    assert_matches_snapshot(two_paths(lambda x: x), path, update=True, stable=True)
    assert_matches_snapshot(two_paths(unused_number), path, stable=True)
    with pytest.raises(AssertionError) as caught:
        assert_matches_snapshot(two_paths(lambda x: (x + 5).relu()), path, stable=True)
    changed = [line for line in str(caught.value).splitlines() if line[:2] in ("+ ", "- ")]
    assert len(changed) == 5
    assert not [line for line in changed if "Loop" in line or "Mul" in line]


def test_a_stable_snapshot_sees_other_wiring(tmp_path):
    def difference(order):
        g = gk.Graph()
        x = g.input("x", "float[2]")
        g.output(g.op.Sub(*[x.sin().relu().abs(), x.cos().relu().abs()][::order]), "y")
        return gk.Model(g)

    assert_matches_snapshot(difference(1), tmp_path / "sub.txt", update=True, stable=True)
    with pytest.raises(AssertionError, match="Sub"):
        assert_matches_snapshot(difference(-1), tmp_path / "sub.txt", stable=True)


def test_a_snapshot_with_the_numbered_names_matches_as_a_stable_one(tmp_path):
    model, path = two_paths(lambda x: x), tmp_path / "model.txt"
    assert_matches_snapshot(model, path, update=True)
    assert_matches_snapshot(model, path, stable=True)
    with pytest.raises(AssertionError):
        assert_matches_snapshot(two_paths(lambda x: -x), path, stable=True)


def test_an_exported_case_is_what_other_runtimes_expect(tmp_path):
    model = single_op("Sub", "float[N,3]", "float[3]")
    export_test_case(model, tmp_path, [generate_feeds(model, seed) for seed in range(11)])

    def read(name):
        return numpy_helper.to_array(onnx.load_tensor(tmp_path / "test_data_set_10" / name))

    feeds = {"x0": read("input_0.pb"), "x1": read("input_1.pb")}
    assert_close(run_onnxruntime(tmp_path / "model.onnx", feeds), {"y0": read("output_0.pb")})
    assert_close(load_test_case(tmp_path)[1][10][0], generate_feeds(model, 10))


def test_exporting_again_replaces_the_case_and_nothing_else(tmp_path):
    model = single_op("Neg", "float[2]")
    (tmp_path / "notes.txt").write_text("mine")
    export_test_case(model, tmp_path, [{"x0": X}, {"x0": X}])
    with pytest.raises(gk.FeedError, match="needs values for"):
        export_test_case(model, tmp_path, {"x0": X}, {"wrong": X})
    assert len(load_test_case(tmp_path)[1]) == 2
    export_test_case(model, tmp_path, {"x0": [1, 2]}, {"y0": [7, 7]})
    ((feeds, outputs),) = load_test_case(tmp_path)[1]
    assert (feeds["x0"].dtype, outputs["y0"].tolist()) == (np.float32, [7, 7])
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "test_data_set_0" / "input_0.pb").write_bytes(b"\xff\xff")
    with pytest.raises(gk.LoadError, match=r"input_0\.pb"):
        load_test_case(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "test_identity_sequence",
        "test_identity_opt",
        "test_string_concat",
        "test_cast_FLOAT_to_INT4",
    ],
)
def test_every_kind_of_value_is_exported_and_loaded(name, tmp_path):
    model = gk.load(next(case.model for case in node_cases() if case.name == name))
    loaded, [(feeds, outputs)] = load_test_case(export_test_case(model, tmp_path))
    np.testing.assert_equal(feeds, generate_feeds(model))
    np.testing.assert_equal(outputs, loaded.into_session().run(feeds))


def test_maps_are_exported(tmp_path):
    model = single_op("ZipMap", "float[1,2]", classlabels_strings=["cat", "dog"])
    _, [(_, outputs)] = load_test_case(export_test_case(model, tmp_path, {"x0": X[None]}))
    assert outputs == {"y0": [{"cat": -1, "dog": 2}]}


def test_pytest_and_hypothesis_are_optional():
    script = (
        "import sys, graphkit.testing as testing\n"
        "assert not {'pytest', 'hypothesis'} & set(sys.modules)\n"
        "assert testing.strategies.models"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
