"""Saves a model so that, whatever happens, its path holds the old one or the new one, whole."""

from __future__ import annotations

import errno
import functools
import io
import os
import shutil
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, cast

from graphkit.errors import GraphError
from graphkit.formats import data_layout
from graphkit.formats.binary import wire
from graphkit.formats.binary.writer import Writer, check_size
from graphkit.formats.data_layout import Layout
from graphkit.formats.external.data_files import Unresolved
from graphkit.formats.external.staging import Staging, link_target, sole_saver
from graphkit.formats.sniffing import Format, file_name, format_for_suffix
from graphkit.formats.text.messages import render
from graphkit.ir import Module


class _WriteError(GraphError, OSError):
    """The system refused a write. Callers may catch it as either kind of error."""


class _WholeWrites:
    """An unbuffered file may take only some of the bytes that it is given, so offer it the rest."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, data: bytes | memoryview) -> None:
        while len(data):
            count = self._file.write(data)
            if count == 0 or (count is None and isinstance(self._file, io.RawIOBase)):
                raise OSError(errno.EAGAIN, "It takes no more bytes")
            data = memoryview(data)[count:] if type(count) is int else b""


def save_module(
    module: Module, path: str | os.PathLike[str] | BinaryIO, external_data: bool | str | None = None
) -> None:
    """Write a model to a path, whose suffix picks the format, or to an open binary file.

    `external_data` is True or False to put large tensors outside the model or all of them inside,
    or a name for the data file. With None, they go outside if they were, or beyond 2 GB.
    """
    if isinstance(external_data, os.PathLike):
        external_data = os.fspath(external_data)
    if not isinstance(external_data, bool | str | None):
        raise GraphError(f"external_data is True, False, None or a name, not {external_data!r}.")
    if not isinstance(path, str | os.PathLike):
        _save_to_file(module, path, external_data)
        return
    name = os.fsdecode(path)
    try:
        _save_to_path(module, _destination(name), external_data)
    except OSError as error:
        failure = _WriteError(f"Cannot save to {name!r}: {error.strerror or error}.")
        failure.errno = error.errno
        raise failure from error


def _destination(name: str) -> Path:
    if not name or "\0" in name:
        raise OSError(errno.EINVAL, "It is not a file name")
    path = Path(os.path.expanduser(name)).absolute()
    if path.is_dir() or name.endswith(("/", os.sep)):
        raise OSError(errno.EISDIR, "It is a folder")
    _check_folder(path)
    return path


def _check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise OSError(errno.ENOENT, f"The folder {str(path.parent)!r} does not exist")


def _save_to_file(module: Module, file: Any, external_data: bool | str | None) -> None:
    is_usable = hasattr(file, "write") and not getattr(file, "closed", False)
    if not is_usable or isinstance(file, io.TextIOBase):
        raise GraphError(
            f'A model is saved to a path or to a file open in "wb" mode, not {file!r}.'
        )
    if external_data not in (None, False):
        raise GraphError("External data needs a folder, so save to a path rather than to a file.")
    writer = Writer()
    chunks = _finished(writer.model(module), format_for_suffix(file_name(file) or ""))
    data_layout.unread_files(writer.tensors, None, external_data)
    try:
        wire.write(chunks, cast(BinaryIO, _WholeWrites(file)))
    except OSError as error:
        raise _WriteError(f"Cannot save to {file!r}: {error.strerror or error}.") from error


def _save_to_path(module: Module, path: Path, external_data: bool | str | None) -> None:
    if path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            _save_to_file(module, pipe, external_data)
        return
    name = data_layout.given_name(external_data, path) if isinstance(external_data, str) else None
    writer = Writer()
    chunks = writer.model(module)
    if outside := data_layout.tensors_to_move(writer.tensors, wire.size_of(chunks), external_data):
        with sole_saver(path), Staging(path) as staging:
            unread = data_layout.unread_files(writer.tensors, path, external_data)
            layout = data_layout.plan_layout(outside, path, name, unread)
            location = _save_with_data(module, path, layout, unread, staging)
        if name not in (None, location):
            warnings.warn(
                f"{name!r} cannot be replaced now, so the weights are in {location!r}.",
                stacklevel=4,
            )
        return
    target = link_target(path) or path
    for model_path in {path, target}:
        data_layout.unread_files(writer.tensors, model_path, external_data)
    chunks = _finished(chunks, format_for_suffix(path))
    with Staging(target) as staging:
        os.replace(staging.write(target, functools.partial(wire.write, chunks)), target)


def _save_with_data(
    module: Module, path: Path, layout: Layout, unread: Collection[Unresolved], staging: Staging
) -> str:
    """Returns the location that the data ends up at."""
    location, data_path = layout.location, path.parent / layout.location
    _check_folder(data_path)

    def stage_model(location: str) -> Path:
        chunks = Writer(lambda tensor: layout.reference(tensor, location)).model(module)
        chunks = _finished(chunks, format_for_suffix(path))
        return staging.write(path, functools.partial(wire.write, chunks))

    model = stage_model(location)
    if not layout.is_written:
        own = (file for file in layout.sources if file.model_path.resolve() == path.resolve())
        related = [path, *(file.path for file in own)]
        data = staging.write(data_path, layout.write, related)
        if path.exists() and data_path.exists():
            # Two files cannot be renamed at once, so the model moves to a spare copy of the new
            # data while the old is replaced. A hard link would not do, as onnx refuses those.
            spare = staging.write(data_path, functools.partial(_copy, data), related)
            interim = stage_model(spare.name)
            staging.lend(spare, interim, model)
            os.replace(interim, path)
        try:
            os.replace(data, data_path)
        except PermissionError:
            if not data_path.exists():
                raise
            # Windows cannot replace a file that is mapped, as an open model's data is.
            location = data_layout.unused_name(path, unread)
            os.replace(stage_model(location), model)
            os.replace(data, path.parent / location)
    os.replace(model, path)
    return location


def _copy(source: Path, target: BinaryIO) -> None:
    with source.open("rb") as file:
        shutil.copyfileobj(file, target, 1 << 20)


def _finished(model: wire.Chunks, format: Format) -> wire.Chunks:
    check_size(model)
    return model if format == Format.BINARY else [render(model, format)]
