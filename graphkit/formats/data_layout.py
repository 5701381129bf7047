"""Decides which tensors are saved as external data, in what file and where in it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

import attrs

from graphkit.errors import GraphError
from graphkit.formats.binary import wire
from graphkit.formats.binary.tensors import Contents, external_origin, loaded_reference, stored_form
from graphkit.formats.external.data_files import (
    DataFile,
    Region,
    Unresolved,
    identity_of,
    location_problem,
)
from graphkit.formats.external.staging import is_temporary
from graphkit.types import Tensor

EXTERNAL_FROM_BYTES = 1024
"""Smaller tensors stay inside, where shape inference can read them."""

PAGE_BYTES = 4096
"""A tensor this large starts at a multiple of it, so that runtimes can map it."""

_ABOUT_THE_OLD_FILE = ("checksum", "basepath")
_LOAD_WHOLE = "Load the model by its path, with its external data."


@attrs.frozen
class Layout:
    """The contents of one data file."""

    location: str
    offsets: Mapping[Tensor, int]
    sources: Collection[DataFile]
    """The files that the tensors came from."""
    keeps_places: bool
    """Whether the tensors are all of one file, at the offsets that they had there."""
    is_written: bool
    """Whether that file is at the location already, so that there is nothing to write."""

    def reference(self, tensor: Tensor, location: str) -> dict[str, str] | None:
        """A tensor's entries, for the file under some name; None if the tensor is not in it."""
        if tensor not in self.offsets:
            return None
        if not self.keeps_places:
            offset, length = self.offsets[tensor], len(Contents(tensor))
            return {"location": location, "offset": str(offset), "length": str(length)}
        entries = loaded_reference(tensor) | {"location": location}
        stale = () if self.is_written else _ABOUT_THE_OLD_FILE
        return {key: value for key, value in entries.items() if key not in stale}

    def write(self, file: BinaryIO) -> None:
        """Write the data file."""
        for tensor, offset in self.offsets.items():
            file.seek(offset)
            Contents(tensor).write_to(file)
        file.truncate(max(offset + len(Contents(t)) for t, offset in self.offsets.items()))


def tensors_to_move(
    tensors: Collection[Tensor], size: int, external_data: bool | str | None
) -> list[Tensor]:
    """Those for the data file, of a model that would take `size` bytes in one piece."""
    if external_data is False:
        return []
    origins = {tensor: external_origin(tensor) for tensor in tensors}
    has_external = any(isinstance(origin, Region) for origin in origins.values())
    forced = external_data is not None or size > wire.MAX_MESSAGE_BYTES

    def goes_outside(tensor: Tensor) -> bool:
        if origins[tensor] is not None:
            return not isinstance(origins[tensor], Unresolved)
        may_move = forced or (has_external and stored_form(tensor) is None)
        return may_move and len(Contents(tensor)) >= EXTERNAL_FROM_BYTES

    return list(filter(goes_outside, tensors))


def plan_layout(
    tensors: list[Tensor], path: Path, name: str | None, unread: Collection[Unresolved]
) -> Layout:
    """The data file of the model at a path.

    Nobody can know which other models read a file. So the one that gets overwritten is this
    model's by its name, or is the `name` that the caller gave.
    """
    regions = {t: region for t in tensors if isinstance(region := external_origin(t), Region)}
    files = list(dict.fromkeys(region.file for region in regions.values()))
    source = files[0] if len(files) == 1 else None
    is_intact = source is not None and len(tensors) == len(regions) == source.region_count

    def is_written(location: str) -> bool:
        return source is not None and is_intact and source.is_at(path.parent / location)

    def is_free(location: str) -> bool:
        is_awaited = _place(path.parent / location) in _places(unread, path)
        return not is_awaited and _other_owner(location, path, files) is None

    if name is not None:
        if not is_written(name) and (owner := _other_owner(name, path, files)):
            raise GraphError(
                f"{name!r} holds the weights of {owner.name!r}, which writing it would break. "
                "Choose another name for the external data."
            )
    elif source is not None:
        loaded = source.location.replace("\\", "/")
        is_home = _place(source.model_path) == _place(path) and not is_temporary(loaded)
        if (is_home and is_written(loaded)) or (_is_named_after(loaded, path) and is_free(loaded)):
            name = loaded
    name = name or next(filter(is_free, map(_own_name, itertools.repeat(path), itertools.count())))
    offsets = {t: regions[t].offset for t in tensors} if is_intact else _aligned(tensors)
    return Layout(name, offsets, files, is_intact, is_written(name))


def unused_name(path: Path, unread: Collection[Unresolved]) -> str:
    """A name for a model's data that no file has yet."""
    names = (_own_name(path, number) for number in itertools.count(1))
    awaited = _places(unread, path)
    return next(
        name
        for name in names
        if not os.path.lexists(path.parent / name) and _place(path.parent / name) not in awaited
    )


def given_name(name: str, path: Path) -> str:
    """A caller's name for the data file as the location that the model has to hold."""
    if os.path.isabs(name) and "\0" not in name:
        real, home = _place(Path(name)), os.path.realpath(path.parent)
        name = str(real.relative_to(home)) if real.is_relative_to(home) else name
    location = name.replace("\\", "/")
    problem = location_problem(location)
    if problem is None and _place(path.parent / location) == _place(path):
        problem = "is the model's own name"
    if problem is None and os.path.isdir(path.parent / location):
        problem = "is a folder"
    if problem:
        raise GraphError(f"External data is named from the model's folder; {name!r} {problem}.")
    return location


def unread_files(
    tensors: Collection[Tensor], path: Path | None, external_data: bool | str | None
) -> list[Unresolved]:
    """The data files that a model refers to but did not read. Saving keeps those references.

    Raises unless, from `path`, they lead to the same weights as before or to none.
    """
    files: dict[str, Unresolved] = {}
    for file in map(external_origin, tensors):
        if isinstance(file, Unresolved) and files.setdefault(file.location, file) != file:
            raise GraphError(
                f"Cannot save: the model has unread weights in two files called {file.location!r}. "
                + _LOAD_WHOLE
            )
    for file in files.values():
        if problem := _reference_problem(file, path, external_data):
            raise GraphError(
                f"Cannot save: the weights in {file.location!r} were not read, {problem}. "
                + _LOAD_WHOLE
            )
    return list(files.values())


def _reference_problem(
    file: Unresolved, path: Path | None, external_data: bool | str | None
) -> str | None:
    if external_data is False or isinstance(external_data, str):
        return "so they cannot be moved"
    if is_temporary(file.location):
        return "and that is a temporary file, which saving removes"
    if path is not None and _place(path) in _places([file], path):
        return "and the model would take that file's place"
    if path is None or not file.folder:
        return None
    found = identity_of(path.parent / file.location.replace("\\", "/"))
    has_arrived = file.identity is None and os.path.realpath(path.parent) == file.folder
    if found is None or found == file.identity or has_arrived:
        return None
    return f"and {str(path.parent)!r} has another file of that name, or it has changed since"


def _aligned(tensors: list[Tensor]) -> dict[Tensor, int]:
    """Small tensors go first, and wide elements first among them, so they need no padding."""
    sizes = {tensor: len(Contents(tensor)) for tensor in tensors}
    offsets, end = {}, 0
    for tensor in sorted(tensors, key=lambda t: 0 if sizes[t] >= PAGE_BYTES else -t.dtype.itemsize):
        offsets[tensor] = end + (-end % PAGE_BYTES if sizes[tensor] >= PAGE_BYTES else 0)
        end = offsets[tensor] + sizes[tensor]
    return offsets


def _own_name(path: Path, number: int) -> str:
    return f"{path.name}.{number}.data" if number else f"{path.name}.data"


def _is_named_after(location: str, path: Path) -> bool:
    """Whether a name is like m.onnx.data, m.onnx_data, m.onnx.2.data or m.data, for m.onnx."""
    if path.suffix.lower() == ".onnx" and location in (f"{path.stem}.data", f"{path.stem}_data"):
        return True
    return re.fullmatch(rf"{re.escape(path.name)}(\.\d+)?[._]data", location) is not None


def _other_owner(location: str, path: Path, files: list[DataFile]) -> Path | None:
    """The source model, if it is not the one being replaced and has its data at `location`."""
    for file in files:
        is_its_data = _place(file.path) == _place(path.parent / location)
        if is_its_data and _place(file.model_path) != _place(path) and file.model_path.exists():
            return file.model_path
    return None


def _places(unread: Collection[Unresolved], path: Path) -> set[Path]:
    return {_place(path.parent / file.location.replace("\\", "/")) for file in unread}


def _place(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
