"""A model that is opened without its data files."""

import io
import pickle

import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.formats.samples import HEADER, layers, names_in, weights_in

WEIGHTS = {"w0": {1}, "w1": {2}}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "m.onnx"
    layers(1, 40).save(path, external_data=True)
    return path


def bare(path):
    return gk.load(path, external_data=False)


@pytest.mark.parametrize(
    "load",
    [
        bare,
        lambda path: gk.load(path.read_bytes(), external_data=False),
        lambda path: gk.load(onnx.load(path, load_external_data=False)),
        lambda path: pickle.loads(pickle.dumps(bare(path))),
    ],
)
def test_the_graph_is_inspected_and_edited_and_only_weights_fail(load, source):
    data = source.with_name("m.onnx.data")
    hidden = data.rename(source.with_name("hidden"))
    with pytest.raises(gk.LoadError, match="'m.onnx.data', which is missing.*external_data=False"):
        gk.load(source)
    model = load(source).check(portable=True)
    model.graph["y"].insert_after(lambda y: y.relu())
    assert model.graph["y"].shape == (40, 40)
    assert "Relu" in str(model.summary())
    assert not gk.diff(model, model.copy())
    for read in (
        lambda: model.graph["w0"].value,
        lambda: model.into_session(providers=["numpy"]).run({"x": [0]}),
        model.to_python,
    ):
        with pytest.raises(gk.GraphkitError, match="'m.onnx.data'"):
            read()
    hidden.rename(data)
    model.save(source)
    assert (weights_in(source), len(gk.load(source).graph.nodes)) == (WEIGHTS, 3)


def test_types_are_inferred_without_the_constants_that_shape_them(tmp_path):
    proto = onnx.parser.parse_model(
        HEADER + "g (float[6] x) => (y) { y = Reshape (x, to) z = Add (y, y) }"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([2, 3]), "to"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    model = bare(tmp_path / "m.onnx").check()
    assert len(model.graph["z"].shape) == 2
    assert "Reshape" in str(model.summary())
    assert gk.load(tmp_path / "m.onnx").graph["z"].shape == (2, 3)


@pytest.mark.parametrize("is_absent", [False, True])
def test_new_weights_never_land_in_the_unread_file(is_absent, source):
    data, hidden = source.with_name("m.onnx.data"), source.with_name("hidden")
    if is_absent:
        data.rename(hidden)
    model = bare(source)
    model.graph["w0"].value = np.full((40, 40), 7, np.float32)
    model.save(source, external_data=True)
    if is_absent:
        assert not data.exists()
        hidden.rename(data)
    assert weights_in(source) == {"w0": {7}, "w1": {2}}


def test_unread_weights_cannot_be_moved_or_overwritten(source):
    for destination, external_data in [
        (source, False),
        (source, "m.onnx.data"),
        (source, "other.bin"),
        (io.BytesIO(), False),
        (source.with_name("m.onnx.data"), None),
    ]:
        with pytest.raises(gk.GraphError, match="'m.onnx.data' were not read"):
            bare(source).save(destination, external_data)
    assert (weights_in(source), names_in(source.parent)) == (WEIGHTS, ["m.onnx", "m.onnx.data"])


def test_references_are_not_saved_where_they_would_find_other_weights(source, tmp_path_factory):
    model, other = bare(source), tmp_path_factory.mktemp("other") / "m.onnx"
    model.save(other)
    with pytest.raises(gk.LoadError, match="missing"):
        gk.load(other)
    for path in (other, source):
        layers(8, 40).save(path, external_data=True)
        with pytest.raises(gk.GraphError, match="another file of that name"):
            model.save(path)
        assert weights_in(path) == {"w0": {8}, "w1": {9}}


def test_two_unread_files_of_one_name_are_not_taken_for_one(source, tmp_path_factory):
    other = tmp_path_factory.mktemp("other") / "m.onnx"
    layers(8, 40).save(other, external_data=True)
    model = bare(source)
    model.graph.output(model.graph.initializer("w", bare(other).graph["w0"].initializer))
    with pytest.raises(gk.GraphError, match="two files"):
        model.save(source)
