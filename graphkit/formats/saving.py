"""Saves a model so that, whatever happens, its path holds the old one or the new one, whole."""

from __future__ import annotations

import errno
import functools
import io
import os
import shutil
from pathlib import Path
from typing import Any, BinaryIO

from graphkit.errors import GraphError
from graphkit.formats.binary import wire
from graphkit.formats.binary.writer import Writer, check_size
from graphkit.formats.data_layout import Layout, plan_layout
from graphkit.formats.external.data_files import hub_blobs
from graphkit.formats.external.staging import Staging
from graphkit.formats.sniffing import Format, file_name, format_for_suffix
from graphkit.formats.text.messages import render
from graphkit.ir import Module


class _WriteError(GraphError, OSError):
    """The system refused a write. Callers may catch it as either kind of error."""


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
    # A rename would replace a read-only file without asking.
    if path.exists() and not os.access(path, os.W_OK) and _link_target(path) is not None:
        raise OSError(errno.EACCES, "The file is read-only")
    return path


def _check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise OSError(errno.ENOENT, f"The folder {str(path.parent)!r} does not exist")


def _link_target(path: Path) -> Path | None:
    """The file behind a path; None if it is a blob of Hugging Face's cache, which others share."""
    real = Path(os.path.realpath(path))
    return None if path.is_symlink() and real.parent == hub_blobs(path) else real


def _save_to_file(module: Module, file: Any, external_data: bool | str | None) -> None:
    is_usable = hasattr(file, "write") and not getattr(file, "closed", False)
    if not is_usable or isinstance(file, io.TextIOBase):
        raise GraphError(
            f'A model is saved to a path or to a file open in "wb" mode, not {file!r}.'
        )
    if external_data not in (None, False):
        raise GraphError("External data needs a folder, so save to a path rather than to a file.")
    chunks = _finished(Writer().model(module), format_for_suffix(file_name(file) or ""))
    try:
        wire.write(chunks, file)
    except OSError as error:
        raise _WriteError(f"Cannot save to {file!r}: {error.strerror or error}.") from error


def _save_to_path(module: Module, path: Path, external_data: bool | str | None) -> None:
    if path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            _save_to_file(module, pipe, external_data)
        return
    if isinstance(external_data, str):
        external_data = _from_model_folder(external_data, path)
    writer = Writer()
    chunks = writer.model(module)
    layout = plan_layout(writer.tensors, wire.size_of(chunks), path, external_data)
    if layout is not None:
        _save_with_data(module, path, layout)
        return
    chunks = _finished(chunks, format_for_suffix(path))
    target = _link_target(path) or path
    with Staging(target) as staging:
        os.replace(staging.write(target, functools.partial(wire.write, chunks)), target)


def _from_model_folder(location: str, path: Path) -> str:
    """A full path into the model's folder as the relative one that the file has to hold."""
    if not os.path.isabs(location) or "\0" in location:
        return location
    folder, name = os.path.split(location)
    real, home = Path(os.path.realpath(folder), name), os.path.realpath(path.parent)
    return real.relative_to(home).as_posix() if real.is_relative_to(home) else location


def _save_with_data(module: Module, path: Path, layout: Layout) -> None:
    data_path = path.parent / layout.location
    _check_folder(data_path)
    with Staging(path) as staging:

        def stage_model(location: str) -> Path:
            chunks = Writer(lambda tensor: layout.reference(tensor, location)).model(module)
            chunks = _finished(chunks, format_for_suffix(path))
            return staging.write(path, functools.partial(wire.write, chunks))

        model = stage_model(layout.location)
        if layout.origin is not None and layout.origin.is_at(data_path):
            os.replace(model, path)
            return
        data = staging.write(data_path, layout.write)
        if path.exists() and data_path.exists():
            # Two files cannot be renamed at once, so the model moves to a spare copy of the new
            # data while the old is replaced. A hard link would not do, as onnx refuses those.
            spare = staging.write(data_path, functools.partial(_copy, data))
            interim = stage_model(spare.name)
            staging.lend(spare, interim, model)
            os.replace(interim, path)
        os.replace(data, data_path)
        os.replace(model, path)


def _copy(source: Path, target: BinaryIO) -> None:
    with source.open("rb") as file:
        shutil.copyfileobj(file, target, 1 << 20)


def _finished(model: wire.Chunks, format: Format) -> wire.Chunks:
    check_size(model)
    return model if format == Format.BINARY else [render(model, format)]
