"""Whatever is not a model gets a LoadError that names the cause."""

import contextlib
import gzip
import io
import os
import pickle
import random
import re
import struct
import warnings
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import graphkit as gk
from graphkit.formats.binary import wire
from tests.formats import samples

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16000\n"


def archive(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(member, b"")
    return file.getvalue()


@pytest.mark.parametrize(
    ("cause", "data"),
    [
        ("empty", b""),
        ("empty", b"\r\n"),
        ("Git LFS", LFS_POINTER),
        ("HTML", b"\n<!DOCTYPE html><html><body>Not found</body></html>"),
        ("HTML", b"<html lang='en'>"),
        ("PyTorch checkpoint", archive("model/data.pkl")),
        ("PyTorch checkpoint", pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)),
        ("zip", archive("weights.npy")),
        ("pickle", pickle.dumps({"w": 1})),
        ("safetensors", struct.pack("<Q", 8) + b'{"w":{}}'),
        ("compressed", gzip.compress(b"model")),
        ("zeros", bytes(100)),
        ("no graph", TensorProto(dims=[1], data_type=1).SerializeToString()),
        ("not an ONNX model in json", b'{"error": "Repository not found"}'),
        ("line 1, column 7", b"Entry not found"),
        ("damaged", b"\x08\x07\x3a\x03\x0a\x01\x07"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_named(cause, data, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (tmp_path / "m.onnx", data):
        with pytest.raises(gk.LoadError, match=f"Cannot load .*\\. .*{cause}"):
            gk.load(source)


def test_onnx_runtimes_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(gk.parse(samples.RELU).to_proto().SerializeToString(), options)
    with pytest.raises(gk.LoadError, match="ONNX Runtime's own"):
        gk.load(tmp_path / "m.ort")


def test_a_truncated_file_is_named():
    data = samples.layers(1, 100).to_proto().SerializeToString()
    for size in (1, 2, 5, 20, 500, len(data) // 2, len(data) - 1):
        with pytest.raises(gk.LoadError, match="truncated"):
            gk.load(data[:size])


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "model.onnx").touch()
    for source, cause in [
        (tmp_path / "modle.onnx", "does not exist. Did you mean 'model.onnx'"),
        (tmp_path, "is a folder.*model.onnx"),
        (samples.RELU, "gk.parse"),
        (io.StringIO(samples.RELU), "binary mode"),
        (onnx.GraphProto(), "a path, bytes"),
        (onnx.ModelProto(), "no graph"),
        ("a\0b", "does not exist"),
        (samples.external_proto("w.bin").SerializeToString(), "by its path"),
    ]:
        with pytest.raises(gk.LoadError, match=cause):
            gk.load(source)


@pytest.mark.parametrize(
    ("cause", "fields"),
    [
        ("has 7 bytes.*needs 8", {"dims": [2], "raw_data": bytes(7)}),
        ("has 40,000 bytes.*needs 8", {"dims": [2], "raw_data": bytes(40000)}),
        ("has 1 values.*needs 2", {"dims": [2], "float_data": [1]}),
        ("has 0 values", {"dims": [2**40]}),
        ("not for its element type", {"dims": [6000], "double_data": [0] * 3000}),
        ("impossible shape", {"dims": [-1]}),
        ("impossible shape", {"dims": [0, 2**62, 2**62]}),
        ("limit is 64", {"dims": [1] * 65, "float_data": [1]}),
        ("unknown element type 99", {"data_type": 99}),
        ("strings", {"data_type": TensorProto.STRING, "raw_data": bytes(8)}),
        ("segment", {"segment": {"begin": 0, "end": 1}}),
    ],
)
def test_a_tensor_that_disagrees_with_itself_is_named(cause, fields):
    proto = onnx.parser.parse_model(samples.RELU)
    proto.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(gk.LoadError, match=f"Tensor 'w' .*{cause}"):
        gk.load(proto.SerializeToString())


@pytest.mark.parametrize(
    ("cause", "location", "entries"),
    [
        ("missing", "absent.bin", {}),
        ("too short", "w.bin", {"offset": 4}),
        ("too short.*Git LFS", "pointer.bin", {"offset": 1000}),
        ("needs 16 bytes.*refers to 8", "w.bin", {"length": 8}),
        ("offset is '-4'", "w.bin", {"offset": -4}),
        ("absolute", "{root}/model/w.bin", {}),
        ("absolute", "C:\\w.bin", {}),
        ("outside", "../other.bin", {}),
        ("outside", "folder\\..\\..\\other.bin", {}),
        ("outside", "link.bin", {}),
        ("not a file", "folder", {}),
        ("not a file name", "", {}),
    ],
)
def test_bad_external_data_is_named(cause, location, entries, tmp_path):
    folder = tmp_path / "model"
    (folder / "folder").mkdir(parents=True)
    (folder / "w.bin").write_bytes(bytes(16))
    (folder / "pointer.bin").write_bytes(LFS_POINTER)
    (tmp_path / "other.bin").write_bytes(bytes(16))
    os.symlink(tmp_path / "other.bin", folder / "link.bin")
    proto = samples.external_proto(location.format(root=tmp_path), **entries)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(gk.LoadError, match=f"Tensor 'w' .*{cause}"):
        gk.load(folder / "m.onnx")


@pytest.mark.parametrize("depth", [40, 3000])
def test_deep_nesting_is_refused(depth):
    graph = b""
    for _ in range(depth):
        graph = wire.delimited(1, wire.delimited(5, wire.delimited(6, graph)))
    with pytest.raises(gk.LoadError, match="nests more than"):
        gk.load(wire.integer(1, 10) + wire.delimited(7, graph))


def test_deep_nesting_in_a_message_is_refused():
    proto = onnx.ModelProto()
    graph = proto.graph
    for _ in range(100):
        graph = graph.node.add().attribute.add(type=onnx.AttributeProto.GRAPH).g
    with pytest.raises(gk.LoadError, match="nest more than 64"):
        gk.load(proto)


# Seeded mutations


def exercise(data):
    """Whether the data loads. Each later step may raise GraphkitError, and nothing else."""
    try:
        model = gk.load(data)
    except gk.LoadError:
        return False
    steps = [model.check, model.to_text, lambda: [v.value for v in model.graph.initializers]]
    for step in steps:
        with contextlib.suppress(gk.GraphkitError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            step()
    saved = model.to_proto().SerializeToString()
    assert gk.load(saved).to_proto().SerializeToString() == saved
    return True


def mutated(pieces, spare, rng):
    pieces = list(pieces)
    for _ in range(rng.choice([1, 1, 2])):
        place = rng.randrange(len(pieces))
        pieces[place : place + rng.choice([0, 1, 1, 1, 1, 1])] = rng.choices(
            spare, k=rng.choice([0, 1, 1, 1, 1, 1])
        )
    return b"".join(pieces)


def binary_mutants(seed, count):
    rng = random.Random(seed)
    every_byte = [bytes([byte]) for byte in (*range(256), *range(32), *range(32))]
    sources = [samples.everything(), gk.parse(samples.EVERY_SYNTAX).to_proto()]
    for _ in range(count):
        data = rng.choice(sources).SerializeToString()
        yield mutated([bytes([byte]) for byte in data], every_byte, rng)


def text_mutants(text, seed, count):
    rng = random.Random(seed)
    pieces = re.findall(rb"\w+|\s+|.", text.encode())
    spare = [*pieces, b"9" * 30, b"-1", b"1e999", b"\xff", b"\0", b"undefined"]
    return (mutated(pieces, spare, rng) for _ in range(count))


def test_mutated_binary_models_raise_only_graphkit_errors():
    assert set(map(exercise, binary_mutants(0, 400))) == {True, False}


@pytest.mark.parametrize("format", ["onnxtxt", "json", "textproto"])
def test_mutated_text_models_raise_only_graphkit_errors(format):
    text, count = samples.EVERY_SYNTAX, 400
    if format != "onnxtxt":
        serializer = onnx.serialization.registry.get(format)
        text, count = serializer.serialize_proto(samples.everything()).decode(), 60
    assert set(map(exercise, text_mutants(text, 0, count))) == {True, False}


def test_mutated_headers_of_large_weights_raise_only_graphkit_errors():
    data = samples.layers(1, 70, 1).to_proto().SerializeToString()
    start = data.index(np.float32(1).tobytes())
    rng, every_byte = random.Random(0), [bytes([byte]) for byte in range(256)]
    heads = (mutated([bytes([b]) for b in data[:start]], every_byte, rng) for _ in range(200))
    assert {exercise(head + data[start:]) for head in heads} == {True, False}
