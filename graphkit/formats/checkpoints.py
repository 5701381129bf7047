"""Reads and writes arrays by name in safetensors files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from graphkit.errors import GraphError, LoadError, expect
from graphkit.formats.external.staging import write_whole
from graphkit.types import Array, DType

_Path: TypeAlias = str | os.PathLike[str]
Checkpoint: TypeAlias = _Path | Iterable[_Path] | Mapping[str, Any]
"""A safetensors file, several of them, a folder of them, or arrays by name."""

# The library writes these from numpy, but reads them only as bytes.
_EIGHT_BIT_FLOATS = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_STORABLE = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64", *_EIGHT_BIT_FLOATS.values()]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


def can_store(dtype: DType) -> bool:
    """Whether a safetensors file can hold a dtype."""
    return dtype.name in _STORABLE


def write_checkpoint(path: _Path, arrays: Mapping[str, Array]) -> None:
    """Write a safetensors file whole, or not at all."""
    expect(path, str | os.PathLike, "Weights are saved at a path")
    if "__metadata__" in arrays:
        raise GraphError("safetensors reserves the name '__metadata__'. Rename that weight first.")
    # The library copies an array's memory as it lies, whatever its strides.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_whole(Path(path), lambda file: file.write(safetensors.numpy.save(dense)))


def read_checkpoint(source: Checkpoint) -> dict[str, Array]:
    """A checkpoint's arrays by name. They are the caller's own."""
    if isinstance(source, Mapping):
        return {name: _copy(name, data) for name, data in source.items()}
    arrays: dict[str, Array] = {}
    for path in _files(source):
        found = _read(path)
        if repeated := found.keys() & arrays.keys():
            raise LoadError(f"{min(repeated)!r} is in {str(path)!r} and in another of the files.")
        arrays |= found
    return arrays


def _copy(name: object, data: Any) -> Array:
    expect(name, str, "A weight's name is a string")
    try:
        return np.asarray(data).copy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphError(f"Cannot make an array of {name!r}: {error}") from None


def _files(source: object) -> list[Path]:
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        return [file for each in source for file in _files(each)]
    if not isinstance(source, str | os.PathLike):
        raise GraphError(f"A checkpoint is a path, or arrays by name, not {source!r:.200}.")
    path = Path(source).expanduser()
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise LoadError(f"The folder {str(path)!r} has no .safetensors file.")
    return files


def _read(path: Path) -> dict[str, Array]:
    try:
        path.open("rb").close()
        with safetensors.safe_open(path, "numpy") as file:
            kinds = {name: file.get_slice(name).get_dtype() for name in list(file.keys())}
            plain = [name for name, kind in kinds.items() if kind not in _EIGHT_BIT_FLOATS]
            arrays = {name: file.get_tensor(name) for name in plain}
        if len(plain) < len(kinds):
            entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
            for name, entry in entries:
                if dtype := _EIGHT_BIT_FLOATS.get(kinds[name]):
                    arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    except OSError as error:
        raise LoadError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    # The last two are how the library says that numpy lacks a dtype.
    except (safetensors.SafetensorError, AttributeError, TypeError) as error:
        raise LoadError(f"Cannot read {str(path)!r} as safetensors: {error}.") from None
    return arrays
