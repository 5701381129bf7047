"""Reads feeds from .npy, .npz and .pb files, and writes results. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

import graphkit as gk
from graphkit.analysis.feeds.generation import complete_feeds
from graphkit.analysis.feeds.shapes import required_inputs
from graphkit.errors import suggest
from graphkit.formats.external.staging import write_whole
from graphkit.types import STRING, Array, shape_of

SUFFIXES = (".npy", ".npz", ".pb")
_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")


def feed_paths(arguments: Sequence[str]) -> list[Path]:
    """The files that FEEDS arguments name."""
    return [_split(argument)[1] for argument in arguments]


def read_feeds(model: gk.Model, arguments: Sequence[str]) -> dict[str, Array]:
    """The arrays in FILE and NAME=FILE arguments. Those with no name go to the inputs in order."""
    inputs = [value.name for value in model.graph.inputs]
    feeds: dict[str, Array] = {}
    unnamed: list[tuple[Path, Array]] = []
    for given_name, path in map(_split, arguments):
        arrays = _read(path)
        if given_name and len(arrays) != 1:
            raise gk.FeedError(f"{str(path)!r} holds {len(arrays)} arrays, so it takes no NAME=.")
        for stored_name, array in arrays.items():
            name = given_name or stored_name or (path.stem if path.stem in inputs else "")
            if not name:
                unnamed.append((path, array))
            elif name not in inputs:
                names = [value.name for value in required_inputs(model)]
                hint = suggest(name, names) or f" Its inputs are {names}."
                raise gk.FeedError(f"The model has no input {name!r}, for {str(path)!r}.{hint}")
            elif name in feeds:
                raise gk.FeedError(f"Input {name!r} is fed twice.")
            else:
                feeds[name] = array
    free = [value.name for value in required_inputs(model) if value.name not in feeds]
    if len(unnamed) > len(free):
        raise gk.FeedError(f"No input is left for {str(unnamed[len(free)][0])!r}.")
    return feeds | {name: array for name, (_, array) in zip(free, unnamed, strict=False)}


def fill_feeds(
    model: gk.Model, given: Mapping[str, Array], dims: Mapping[str, int], seed: int
) -> dict[str, Any]:
    """The given feeds, and generated ones for the other inputs."""
    if not dims:
        return complete_feeds(model, given, seed)
    sizes = dict(dims)
    for name, array in given.items():
        for dim, size in zip(shape_of(model.graph[name].type) or (), array.shape, strict=False):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                raise gk.FeedError(f"The feed for {name!r} has {dim} = {size}, not {sizes[dim]}.")
    return gk.generate_feeds(model, seed, sizes) | dict(given)


def write_results(path: Path, results: Mapping[str, Any]) -> None:
    """Write tensors to an .npz file by name, or a single one to an .npy file."""
    arrays = {name: _storable(name, value) for name, value in results.items()}

    def fill(file: BinaryIO) -> None:
        if path.suffix.lower() == ".npy":
            [array] = arrays.values()
            np.save(file, array, allow_pickle=False)
            return
        # np.savez would take outputs named "file" or "allow_pickle" for its own arguments.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    write_whole(path, fill)


def _storable(name: str, value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise gk.GraphError(f"Output {name!r} is not a tensor, so numpy's files cannot hold it.")
    if value.dtype == STRING:
        return value.astype(str)
    # numpy's files lose a dtype such as bfloat16, all of whose values float32 holds.
    is_foreign = value.dtype.type.__module__ != "numpy"
    return value.astype(np.float32) if is_foreign else value


def _split(argument: str) -> tuple[str, Path]:
    name, equals, path = argument.partition("=")
    if equals and not Path(argument).exists():
        return name, Path(path).expanduser()
    return "", Path(argument)


def _read(path: Path) -> dict[str, Array]:
    """A file's arrays by name, which is "" where the file gives none."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(_NUMPY_SIGNATURES):
                return _read_numpy(file)
            if path.suffix.lower() == ".pb":
                return _read_tensor_proto(file.read())
            raise ValueError("it is not in .npy, .npz or .pb format")
    # The readers raise a dozen kinds of error for damaged files.
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise gk.FeedError(f"Cannot read feeds from {str(path)!r}: {reason}.") from None


def _read_numpy(file: BinaryIO) -> dict[str, Array]:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    with loaded:
        arrays = dict(loaded)
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError("it is a zip archive, but not one of arrays")
    return arrays


def _read_tensor_proto(data: bytes) -> dict[str, Array]:
    tensor = onnx.TensorProto.FromString(data)
    if not tensor.data_type:
        raise ValueError("it is not a TensorProto")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    return {tensor.name: numpy_helper.to_array(tensor)}
