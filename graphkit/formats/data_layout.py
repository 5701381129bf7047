"""Decides which tensors are saved as external data, in what file and where in it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

import attrs

from graphkit.errors import GraphError
from graphkit.formats.binary import wire
from graphkit.formats.binary.tensors import Contents, external_origin, loaded_reference, stored_form
from graphkit.formats.external.data_files import DataFile, Region, Unresolved, location_problem
from graphkit.formats.external.staging import is_temporary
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
        offset, length = self.offsets[tensor], len(Contents(tensor))
        return {"location": location, "offset": str(offset), "length": str(length)}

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
        return Layout(_usual_location(path, files, is_intact), offsets, origin)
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


def _usual_location(path: Path, files: list[DataFile], is_intact: bool) -> str:
    """The name that the data came with if that is safe, or else one after the model's."""
    if len(files) == 1 and _may_reuse_name(files[0], path, is_intact):
        return files[0].location
    location, number = f"{path.name}.data", 1
    while _other_owner(location, path, files):
        location, number = f"{path.name}.{number}.data", number + 1
    return location


def _may_reuse_name(file: DataFile, path: Path, is_intact: bool) -> bool:
    """A location comes from a model, so it must not lead a save to replace some unrelated file."""
    if re.fullmatch(rf"{re.escape(path.stem)}(\.onnx)?[._]data", file.location):
        return not _other_owner(file.location, path, [file])
    if _place(file.model_path) != _place(path) or is_temporary(file.location):
        return False
    is_all_its_own = file.claimed_bytes >= len(file.contents)
    return is_all_its_own or (is_intact and file.is_at(file.path))


def _other_owner(location: str, path: Path, files: list[DataFile]) -> Path | None:
    """The source model, if it is not the one being replaced and has its data at `location`."""
    for file in files:
        is_its_data = _place(file.path) == _place(path.parent / location)
        if is_its_data and _place(file.model_path) != _place(path) and file.model_path.exists():
            return file.model_path
    return None


def _place(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
