"""ONNX's test-data layout: `model.onnx` beside `test_data_set_0/input_0.pb` and the like."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from graphkit.analysis.feeds.generation import generate_feeds
from graphkit.errors import FeedError, GraphError, LoadError
from graphkit.ir import Outlet
from graphkit.model import Model, load
from graphkit.ops import Registry
from graphkit.runtime import ProviderList
from graphkit.runtime.feeds import FeedChecker
from graphkit.types import (
    MapType,
    OptionalType,
    SequenceType,
    SparseTensor,
    SparseTensorType,
    Tensor,
    ValueType,
)
from graphkit.types.proto import sparse_to_proto, tensor_to_proto

Values: TypeAlias = Mapping[str, Any]

_DATA_FILE = re.compile(r"(input|output)_\d+\.pb")


def export_test_case(
    model: Model,
    folder: str | os.PathLike[str],
    feeds: Values | Sequence[Values] | None = None,
    outputs: Values | Sequence[Values] | None = None,
    *,
    providers: ProviderList | None = None,
) -> Path:
    """Write a model and its data in ONNX's test layout, in place of any case in that folder.

    `feeds` is a mapping, or a list of them for several data sets; it is generated if left out.
    The expected `outputs` are graphkit's own results unless they are given in the same way.
    """
    feed_sets = _as_sets(generate_feeds(model) if feeds is None else feeds)
    if outputs is None:
        session = model.into_session(providers=providers)
        outputs = [session.run(each) for each in feed_sets]
    output_sets = _as_sets(outputs)
    if len(output_sets) != len(feed_sets):
        raise FeedError(
            f"There are {len(feed_sets)} sets of feeds but {len(output_sets)} of outputs."
        )
    files: dict[str, bytes] = {}
    for index, (fed, expected) in enumerate(zip(feed_sets, output_sets, strict=True)):
        inputs = [v for v in _inputs_in_order(model) if v.initializer is None or v.name in fed]
        files |= _data_files(f"test_data_set_{index}/input", inputs, fed)
        files |= _data_files(f"test_data_set_{index}/output", model.graph.outputs, expected)
    try:
        _replace_case(Path(folder), model, files)
    except OSError as error:
        raise GraphError(f"Cannot write a test case to {folder}: {error.strerror}.") from error
    return Path(folder)


def load_test_case(
    folder: str | os.PathLike[str], registry: Registry | None = None
) -> tuple[Model, list[tuple[dict[str, Any], dict[str, Any]]]]:
    """Read a folder in ONNX's test layout: its model, and each data set's feeds and outputs."""
    model = load(Path(folder, "model.onnx"), registry)
    return model, [
        (
            _read_values(data_set, "input", _inputs_in_order(model)),
            _read_values(data_set, "output", model.graph.outputs),
        )
        for data_set in _numbered(Path(folder), "test_data_set_*")
    ]


def _as_sets(values: Values | Sequence[Values]) -> list[Values]:
    sets = list(values) if isinstance(values, list | tuple) else [values]
    mappings = [each for each in sets if isinstance(each, Mapping)]
    if len(mappings) != len(sets):
        raise FeedError("A test case's data is a dict by name, or a list of such dicts.")
    return mappings


def _inputs_in_order(model: Model) -> list[Outlet]:
    return sorted(model.graph.inputs, key=lambda value: value.initializer is not None)


def _data_files(stem: str, outlets: Sequence[Outlet], values: Values) -> dict[str, bytes]:
    names = [outlet.name for outlet in outlets]
    if set(names) != set(values):
        raise FeedError(f"The test case needs values for {names}, but has {list(values)}.")
    files = {}
    for index, outlet in enumerate(outlets):
        value = FeedChecker().check(outlet.name, outlet.type, values[outlet.name], agree=False)
        files[f"{stem}_{index}.pb"] = _message(value, outlet).SerializeToString()
    return files


def _message(value: Any, outlet: Outlet) -> Any:
    if isinstance(outlet.type, OptionalType):
        return numpy_helper.from_optional(value, outlet.name)
    if isinstance(value, list):
        return numpy_helper.from_list([_with_array_values(item) for item in value], outlet.name)
    if isinstance(value, dict):
        return numpy_helper.from_dict(_with_array_values(value), outlet.name)
    if isinstance(value, SparseTensor):
        return sparse_to_proto(value, outlet.name)
    return tensor_to_proto(Tensor.copy_of(value), outlet.name)


def _with_array_values(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: np.asarray(item, np.float32 if type(item) is float else None)
        for key, item in value.items()
    }


def _with_plain_entries(value: Any) -> Any:
    """A map as a session gives it: with text for keys, and numbers for scalars."""
    if not isinstance(value, dict):
        return value
    keys = [key.decode() if isinstance(key, bytes) else key for key in value]
    items = [x.item() if getattr(x, "shape", None) == () else x for x in value.values()]
    return dict(zip(keys, items, strict=True))


def _replace_case(folder: Path, model: Model, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.onnx", check=False)
    for data_set in _numbered(folder, "test_data_set_*"):
        for path in list(data_set.iterdir()):
            if _DATA_FILE.fullmatch(path.name):
                path.unlink()
        if not any(data_set.iterdir()):
            data_set.rmdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def _numbered(folder: Path, pattern: str) -> list[Path]:
    paths = [path for path in folder.glob(pattern) if path.stem.rpartition("_")[2].isdecimal()]
    return sorted(paths, key=lambda path: int(path.stem.rpartition("_")[2]))


def _read_values(data_set: Path, role: str, outlets: Sequence[Outlet]) -> dict[str, Any]:
    paths = _numbered(data_set, f"{role}_*.pb")
    if len(paths) > len(outlets):
        raise LoadError(f"{data_set} has {len(paths)} {role}s, and the model {len(outlets)}.")
    names, values = [outlet.name for outlet in outlets], {}
    for path, outlet in zip(paths, outlets, strict=False):
        try:
            name, value = _read_value(path.read_bytes(), outlet.type)
        except (DecodeError, OSError, TypeError, ValueError) as error:
            raise LoadError(f"Cannot read {path} as {outlet.type}: {error}") from None
        values[name if name in names else outlet.name] = value
    return values


def _read_value(data: bytes, type_: ValueType | None) -> tuple[str, Any]:
    if isinstance(type_, SequenceType):
        sequence = onnx.SequenceProto.FromString(data)
        return sequence.name, [_with_plain_entries(item) for item in numpy_helper.to_list(sequence)]
    if isinstance(type_, OptionalType):
        optional = onnx.OptionalProto.FromString(data)
        return optional.name, numpy_helper.to_optional(optional)
    if isinstance(type_, MapType):
        entries = onnx.MapProto.FromString(data)
        return entries.name, _with_plain_entries(numpy_helper.to_dict(entries))
    if isinstance(type_, SparseTensorType):
        sparse = onnx.SparseTensorProto.FromString(data)
        values, indices = _array(sparse.values), _array(sparse.indices)
        return sparse.values.name, SparseTensor(values, indices, sparse.dims)
    tensor = onnx.TensorProto.FromString(data)
    return tensor.name, _array(tensor)


def _array(tensor: onnx.TensorProto) -> Any:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    return numpy_helper.to_array(tensor)
