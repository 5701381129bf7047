"""Decides which tensors are saved as external data, in what file and where in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

import attrs

from graphkit.errors import GraphError
from graphkit.formats import wire
from graphkit.formats.external import DataFile, Region, Unresolved, location_problem
from graphkit.formats.staging import is_temporary
from graphkit.formats.tensors import (
    Contents,
    external_origin,
    loaded_reference,
    reference_to,
    stored_form,
)
from graphkit.types import Tensor

EXTERNAL_FROM_BYTES = 1024
"""Smaller tensors stay inside, where shape inference can read them."""


@attrs.frozen
class Layout:
    """The contents of one data file."""

    location: str
    offsets: Mapping[Tensor, int]
    origin: DataFile | None
    """The file that the tensors came from, if they are all of it and keep their places."""

    def reference(self, tensor: Tensor, location: str | None = None) -> dict[str, str] | None:
        """A tensor's entries, for the file under its own name or another; None if it is inside."""
        if tensor not in self.offsets:
            return None
        location = location or self.location
        if self.origin is not None:
            return loaded_reference(tensor) | {"location": location}
        return reference_to(location, self.offsets[tensor], len(Contents(tensor)))

    def write(self, file: BinaryIO) -> None:
        """Write the data file."""
        for tensor, offset in self.offsets.items():
            file.seek(offset)
            Contents(tensor).write_to(file)
        file.truncate(max(offset + len(Contents(t)) for t, offset in self.offsets.items()))


def plan_layout(
    tensors: Collection[Tensor], size: int, path: Path, external_data: bool | str | None
) -> Layout | None:
    """The data file for a model that would take `size` bytes in one piece; None if it has none."""
    if isinstance(external_data, str):
        _check_name(external_data, path)
    chosen = _chosen(tensors, size, external_data)
    if not chosen:
        return None
    regions = {t: region for t in chosen if isinstance(region := external_origin(t), Region)}
    files = list(dict.fromkeys(region.file for region in regions.values()))
    is_intact = len(files) == 1 and len(chosen) == len(regions) == files[0].region_count
    origin = files[0] if is_intact else None
    offsets = {tensor: regions[tensor].offset for tensor in chosen} if origin else _packed(chosen)
    if not isinstance(external_data, str):
        return Layout(_usual_location(path, files), offsets, origin)
    shares = origin is not None and origin.is_at(path.parent / external_data)
    if not shares and (owner := _other_owner(external_data, path, files)):
        raise GraphError(
            f"{external_data!r} holds the weights of {owner.name!r}, which writing it would "
            "break. Choose another name for the external data."
        )
    return Layout(external_data, offsets, origin)


def _check_name(location: str, path: Path) -> None:
    problem = location_problem(location)
    if problem is None and os.path.normpath(location) == path.name:
        problem = "is the model's own name"
    if problem is None and os.path.isdir(path.parent / location):
        problem = "is a folder"
    if problem:
        raise GraphError(f"External data is named from the model's folder; {location!r} {problem}.")


def _chosen(
    tensors: Collection[Tensor], size: int, external_data: bool | str | None
) -> list[Tensor]:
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


def _packed(tensors: list[Tensor]) -> dict[Tensor, int]:
    """Wide elements go first, which aligns every tensor with no padding."""
    offsets, end = {}, 0
    for tensor in sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize):
        offsets[tensor] = end
        end += len(Contents(tensor))
    return offsets


def _usual_location(path: Path, files: list[DataFile]) -> str:
    """A model that keeps its name keeps its data file's; any other gets one named after it."""
    if len(files) == 1 and files[0].model_path.name == path.name:
        location = files[0].location
        target = path.parent / location
        is_free = target.parent.is_dir() and (path.exists() or not os.path.lexists(target))
        if is_free and not is_temporary(location) and not _other_owner(location, path, files):
            return location
    location, number = f"{path.name}.data", 1
    while _other_owner(location, path, files):
        location, number = f"{path.name}.{number}.data", number + 1
    return location


def _other_owner(location: str, path: Path, files: list[DataFile]) -> Path | None:
    """The source model, if it is not the one being replaced and has its data at `location`."""
    for file in files:
        is_its_data = _place(file.path) == _place(path.parent / location)
        if is_its_data and _place(file.model_path) != _place(path) and file.model_path.exists():
            return file.model_path
    return None


def _place(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
