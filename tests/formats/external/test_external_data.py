"""Weights in files of their own."""

import hashlib
import mmap
import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphkit as gk
from graphkit.formats.binary import wire
from graphkit.types import Tensor
from tests.formats import samples
from tests.formats.samples import layers, names_in, weights_in
from tests.support import run_onnxruntime

X = {"x": np.float32([0])}


@pytest.fixture
def source(tmp_path):
    """A model with external data, as the onnx package writes it."""
    path = tmp_path / "m.onnx"
    onnx.save(layers(1).to_proto(), path, save_as_external_data=True, location="m.onnx_data")
    return path


def skeleton(path):
    return onnx.load(path, load_external_data=False)


def test_external_data_is_mapped_and_read_only(source):
    array = owner = gk.load(source).graph["w1"].value
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert not array.flags.writeable
    assert (array == 2).all()


def test_to_proto_holds_the_data_as_onnx_does(source):
    assert gk.load(source).to_proto() == onnx.load(source)


def test_an_open_file_finds_its_data(source):
    with source.open("rb") as file:
        assert (gk.load(file).graph["w0"].value == 1).all()


def test_a_copy_in_another_folder_is_the_same_files(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    gk.load(source).save(folder / source.name)
    for name in ("m.onnx", "m.onnx_data"):
        assert (folder / name).read_bytes() == source.with_name(name).read_bytes()


def test_another_name_gets_its_own_data_file(source):
    model = gk.load(source)
    model.graph["w0"].value = np.full((600, 600), 5, np.float32)
    model.save(source.with_name("new.onnx"))
    assert names_in(source.parent) == ["m.onnx", "m.onnx_data", "new.onnx", "new.onnx.data"]
    assert weights_in(source) == {"w0": {1}, "w1": {2}}
    assert (run_onnxruntime(source.with_name("new.onnx"), X)["y"] == 7).all()


def test_a_renamed_source_keeps_its_data(tmp_path):
    layers(1).save(tmp_path / "m.onnx", external_data=True)
    backup = (tmp_path / "m.onnx").rename(tmp_path / "backup.onnx")
    model = gk.load(backup)
    model.graph["w0"].value = np.zeros((600, 600), np.float32)
    model.save(tmp_path / "m.onnx")
    with pytest.raises(gk.GraphError, match="weights of 'backup.onnx'"):
        model.save(tmp_path / "m.onnx", external_data="m.onnx.data")
    assert weights_in(backup) == {"w0": {1}, "w1": {2}}
    assert weights_in(tmp_path / "m.onnx") == {"w0": {0}, "w1": {2}}


def test_saving_over_the_source_is_safe_with_a_session_open(source):
    data = source.with_name("m.onnx_data")
    model, other = gk.load(source), gk.load(source)
    size = 352 * 4096 + 600 * 600 * 4
    session = model.into_session(providers=["numpy"])
    for fill in (10, 20):
        model.graph["w0"].value = np.full((600, 600), fill, np.float32)
        model.save(source)
        assert weights_in(source) == {"w0": {fill}, "w1": {2}}
        assert (names_in(source.parent), data.stat().st_size) == (["m.onnx", data.name], size)
    assert (session.run(X)["y"] == 3).all()
    assert (other.graph["w0"].value == 1).all()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_data_file_that_is_not_named_after_the_model_is_left_alone(is_shared, tmp_path):
    for name, fill in {"other.onnx": 8, "m.onnx": 1}.items():
        location = "weights.bin" if is_shared or name == "m.onnx" else "other.bin"
        proto = layers(fill, 200).to_proto()
        for tensor in proto.graph.initializer:
            onnx.external_data_helper.set_external_data(tensor, location)
        onnx.save(proto, tmp_path / name)
    model = gk.load(tmp_path / "m.onnx")
    model.graph["w0"].value = np.zeros((200, 200), np.float32)
    before = (tmp_path / "weights.bin").read_bytes()
    model.save(tmp_path / "m.onnx")
    assert (tmp_path / "weights.bin").read_bytes() == before
    assert weights_in(tmp_path / "m.onnx") == {"w0": {0}, "w1": {2}}
    assert weights_in(tmp_path / "other.onnx") == {"w0": {8}, "w1": {9}}


@pytest.mark.parametrize(
    ("location", "name"),
    [("weights.bin", "b.onnx"), ("a.onnx.data", "b.onnx"), ("a.onnx_data", "a.json")],
)
def test_editing_a_model_spares_another_that_shares_all_its_data(location, name, tmp_path):
    layers(1, 20).save(tmp_path / "a.onnx", external_data=location)
    gk.load(tmp_path / "a.onnx").save(tmp_path / name, external_data=location)
    model = gk.load(tmp_path / name)
    model.save(tmp_path / name)
    assert len(names_in(tmp_path)) == 3
    model.graph["w0"].value = np.zeros((20, 20), np.float32)
    model.save(tmp_path / name)
    assert weights_in(tmp_path / "a.onnx") == {"w0": {1}, "w1": {2}}
    assert weights_in(tmp_path / name) == {"w0": {0}, "w1": {2}}


def test_a_numbered_data_file_keeps_its_name(tmp_path):
    layers(1, 20).save(tmp_path / "m.onnx", external_data="m.onnx.1.data")
    model = gk.load(tmp_path / "m.onnx")
    model.graph["w0"].value = np.zeros((20, 20), np.float32)
    model.save(tmp_path / "m.onnx")
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.1.data"]


def references(path):
    tensors = skeleton(path).graph.initializer
    return [{entry.key: entry.value for entry in tensor.external_data} for tensor in tensors]


def test_large_tensors_start_on_a_page(tmp_path):
    sizes = [1025, 5000, 4096, 1031, 70001]
    tensors = [numpy_helper.from_array(np.full(n, n % 7, np.uint8), f"w{n}") for n in sizes]
    gk.load(samples.holding(*tensors)).save(tmp_path / "m.onnx", external_data=True)
    offsets = [int(entries["offset"]) for entries in references(tmp_path / "m.onnx")]
    assert offsets == [0, 4096, 3 * 4096, 1025, 4 * 4096]
    assert weights_in(tmp_path / "m.onnx") == {f"w{n}": {n % 7} for n in sizes}


def test_a_checksum_stays_only_with_the_file_that_it_is_of(tmp_path):
    data = np.float32([1, 2, 3, 4]).tobytes() + b"unused"
    (tmp_path / "w.bin").write_bytes(data)
    proto = samples.external_proto("w.bin", checksum=hashlib.sha1(data).hexdigest())
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for name in ("m.onnx", "copy.onnx"):
        gk.load(tmp_path / "m.onnx").save(tmp_path / name)
    assert skeleton(tmp_path / "m.onnx") == proto
    assert references(tmp_path / "copy.onnx") == [{"location": "copy.onnx.data"}]


def test_backslashes_are_read_and_forward_slashes_written(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w").write_bytes(np.float32([1, 2, 3, 4]).tobytes())
    (tmp_path / "m.onnx").write_bytes(samples.external_proto("sub\\w").SerializeToString())
    for name, location in {None: "sub/w", "sub\\v": "sub/v"}.items():
        gk.load(tmp_path / "m.onnx").save(tmp_path / "m.onnx", external_data=name)
        assert references(tmp_path / "m.onnx") == [{"location": location}]
        assert weights_in(tmp_path / "m.onnx") == {"w": {1, 2, 3, 4}}


def test_a_location_from_a_model_names_no_file_in_another_folder(tmp_path, tmp_path_factory):
    layers(1, 20).save(tmp_path / "m.onnx", external_data="notes.txt")
    folder = tmp_path_factory.mktemp("elsewhere")
    gk.load(tmp_path / "m.onnx").save(folder / "m.onnx")
    assert names_in(folder) == ["m.onnx", "m.onnx.data"]


def test_untouched_data_is_not_rewritten(source):
    data = source.with_name("m.onnx_data")
    before, model = data.stat(), gk.load(source)
    model.graph["w0"].rename("first")
    model.save(source)
    assert (data.stat().st_ino, data.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert weights_in(source) == {"first": {1}, "w1": {2}}


def test_a_removed_weight_leaves_the_data_file(source):
    model = gk.load(source)
    model.graph.nodes[0].bypass()
    model.prune().save(source)
    assert source.with_name("m.onnx_data").stat().st_size == 600 * 600 * 4
    assert weights_in(source) == {"w1": {2}}


def test_external_data_can_be_forced_named_or_undone(source, tmp_path):
    gk.load(source).save(tmp_path / "one.onnx", external_data=False)
    gk.load(tmp_path / "one.onnx").save(tmp_path / "two.onnx", external_data="données.bin")
    gk.load(tmp_path / "one.onnx").save(tmp_path / "three.onnxtxt", external_data=True)
    assert not skeleton(tmp_path / "one.onnx").graph.initializer[0].external_data
    assert weights_in(tmp_path / "two.onnx") == weights_in(source)
    assert (gk.load(tmp_path / "three.onnxtxt").graph["w1"].value == 2).all()
    assert {"données.bin", "three.onnxtxt.data"} < set(names_in(tmp_path))


@pytest.mark.parametrize("name", ["", "../w.bin", "/w.bin", "m.onnx", ".", 3])
def test_a_bad_name_for_the_data_is_refused(name, tmp_path):
    with pytest.raises(gk.GraphError, match="[Ee]xternal.data"):
        layers(1, 20).save(tmp_path / "m.onnx", external_data=name)
    assert names_in(tmp_path) == []


def test_every_element_type_goes_outside_aligned(tmp_path):
    arrays = {f"../{code}": samples.array_of(code, 4099) for code in samples.DTYPE_CODES}
    tensors = [samples.typed_tensor(array, name) for name, array in arrays.items()]
    gk.load(samples.holding(*tensors)).save(tmp_path / "m.onnx", external_data=True)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]
    ours = gk.load(tmp_path / "m.onnx").graph
    for tensor in skeleton(tmp_path / "m.onnx").graph.initializer:
        array = arrays[tensor.name]
        assert np.array_equal(numpy_helper.to_array(tensor, str(tmp_path)), array)
        assert np.array_equal(ours[tensor.name].value, array)
        assert array.dtype == object or int(tensor.external_data[1].value) % array.itemsize == 0


def test_constants_subgraphs_and_a_file_for_each_tensor(tmp_path):
    graph = gk.Graph(opset=21)
    outer = graph.op.Constant(value=np.full(300, 3, np.float32))
    cond = graph.input("c", "bool")
    graph.output(graph.if_(cond, lambda: outer * np.full(300, 2, "f4"), lambda: -outer), "y")
    options = {"all_tensors_to_one_file": False, "convert_attribute": True}
    onnx.save(
        gk.Model(graph).to_proto(), tmp_path / "m.onnx", save_as_external_data=True, **options
    )
    gk.load(tmp_path / "m.onnx").save(tmp_path / "new.onnx")
    assert (tmp_path / "new.onnx.data").stat().st_size == 2 * 300 * 4
    assert (run_onnxruntime(tmp_path / "new.onnx", {"c": np.array(True)})["y"] == 6).all()


def test_an_odd_offset_in_a_subfolder_gives_an_aligned_array(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w").write_bytes(b"?" + np.float32([1, 2, 3, 4]).tobytes() + b"??")
    onnx.save(samples.external_proto("sub/w", offset=1), tmp_path / "m.onnx")
    array = gk.load(tmp_path / "m.onnx").graph["w"].value
    assert (array.tolist(), array.flags.aligned) == ([1, 2, 3, 4], True)


def test_training_info_takes_its_external_data_in(tmp_path):
    proto = onnx.parser.parse_model(samples.RELU)
    proto.training_info.add().algorithm.CopyFrom(samples.external_proto("w").graph)
    (tmp_path / "w").write_bytes(np.float32([1, 2, 3, 4]).tobytes())
    onnx.save(proto, tmp_path / "m.onnx")
    (tensor,) = gk.load(tmp_path / "m.onnx").to_proto().training_info[0].algorithm.initializer
    assert numpy_helper.to_array(tensor).tolist() == [1, 2, 3, 4]


def test_a_pickle_outlives_the_files(source):
    pickled = pickle.dumps(gk.load(source))
    source.with_name("m.onnx_data").unlink()
    pickle.loads(pickled).save(source)
    assert weights_in(source) == {"w0": {1}, "w1": {2}}


def test_data_overwritten_in_place_raises_rather_than_crash(source):
    model = gk.load(source)
    source.with_name("m.onnx_data").write_bytes(b"gone")
    with pytest.raises(gk.LoadError, match="overwritten"):
        _ = model.graph["w1"].value
    with pytest.raises(gk.LoadError, match="overwritten"):
        model.save(source.with_name("new.onnx"))
    assert names_in(source.parent) == ["m.onnx", "m.onnx_data"]


def test_hugging_faces_cache_loads_and_its_blobs_are_never_written(source, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, digest in {"m.onnx": "111", "m.onnx_data": "222"}.items():
        (tmp_path / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    before = {path: path.read_bytes() for path in blobs.iterdir()}
    gk.load(snapshot / "m.onnx").save(snapshot / "m.onnx")
    model = gk.load(snapshot / "m.onnx")
    model.graph["w0"].value = np.zeros((600, 600), np.float32)
    model.save(snapshot / "m.onnx")
    assert weights_in(snapshot / "m.onnx") == {"w0": {0}, "w1": {2}}
    assert {path: path.read_bytes() for path in blobs.iterdir()} == before


def test_a_link_to_a_model_finds_the_data_beside_its_target(source, tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / "latest.onnx"
    link.symlink_to(source)
    assert (gk.load(link).graph["w0"].value == 1).all()


def test_a_model_over_2_gb_builds_checks_edits_saves_and_runs(tmp_path):
    rows = 2**29 // 1024 + 1
    table = np.zeros((rows, 1024), np.float32)  # Its untouched pages take no memory.
    table[-1] = 7
    assert table.nbytes > wire.MAX_MESSAGE_BYTES
    graph = gk.Graph(opset=21)
    weight = graph.initializer("table", Tensor.wrap(table))
    graph.output(graph.op.Gather(weight, graph.input("i", "int64[1]")), "y")
    model = gk.Model(graph).check(portable=True)
    graph["y"].insert_after(lambda y: y * 1 + 1)
    for attempt in (model.to_proto, lambda: model.save(tmp_path / "m.onnx", external_data=False)):
        with pytest.raises(gk.GraphError, match="2 GB"):
            attempt()
    try:
        model.optimize().save(tmp_path / "m.onnx")
        assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]
        session = gk.load(tmp_path / "m.onnx").into_session(providers=["numpy"])
        assert (session.run({"i": [rows - 1]})["y"] == 8).all()
    finally:
        (tmp_path / "m.onnx.data").unlink(missing_ok=True)
