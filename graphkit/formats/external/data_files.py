"""Finds, guards and maps the files that hold a model's external data."""

from __future__ import annotations

import math
import mmap
import os
import posixpath
import stat
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import attrs

from graphkit.errors import LoadError

MAPPED_FROM_BYTES = 1 << 20
"""Smaller files are read whole, which holds no descriptor and puts them beyond harm."""

_COPY_BLOCK = 16 << 20
_WIDEST_ALIGNMENT = 64 << 10


@attrs.define(eq=False)
class DataFile:
    """One external file as it was when the model was opened. A rename over it does not reach it."""

    model_path: Path
    location: str
    contents: bytes | mmap.mmap
    status: os.stat_result
    region_count: int = 0
    claimed_bytes: int = 0
    """How much the model's tensors, and padding that aligns them, can account for."""

    @property
    def path(self) -> Path:
        """Where the file was found."""
        return self.model_path.parent / self.location

    def is_at(self, path: Path) -> bool:
        """Whether a path leads to this very file, unchanged."""
        now = self._status_at(path)
        if now is None or _version(now) != _version(self.status):
            return False
        # A file that is not held open may have been deleted, and its number given to another.
        return isinstance(self.contents, mmap.mmap) or path.read_bytes() == self.contents

    def view(self, offset: int, length: int) -> memoryview:
        """Some of the bytes, unless something has since written into the file."""
        if isinstance(self.contents, mmap.mmap):
            now = self._status_at(self.path)
            rewritten = now is not None and _version(now) != _version(self.status)
            # Touching a mapping beyond the file's end would kill the process.
            if rewritten or self.contents.size() < len(self.contents):
                raise LoadError(
                    f"The external data in {str(self.path)!r} was overwritten while the model "
                    "was open. Load the model again."
                )
        return memoryview(self.contents)[offset : offset + length]

    def release(self, offset: int, length: int) -> None:
        """Let go of some pages, which the system reads again if they are needed."""
        if isinstance(self.contents, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            start = offset - offset % mmap.PAGESIZE
            self.contents.madvise(mmap.MADV_DONTNEED, start, offset + length - start)

    def _status_at(self, path: Path) -> os.stat_result | None:
        try:
            now = path.stat()
        except OSError:
            return None
        return now if os.path.samestat(now, self.status) else None


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@attrs.frozen(eq=False)
class Region:
    """One tensor's bytes in a data file."""

    file: DataFile
    offset: int
    length: int

    def fetch(self) -> memoryview:
        """The bytes, with no copy."""
        return self.file.view(self.offset, self.length)

    def write_to(self, target: BinaryIO) -> None:
        """Copy the bytes in blocks, so that they never all count as this process's memory."""
        end = self.offset + self.length
        for start in range(self.offset, end, _COPY_BLOCK):
            length = min(_COPY_BLOCK, end - start)
            target.write(self.file.view(start, length))
            self.file.release(start, length)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the bytes, since the file may be gone or replaced when it is read.
        return bytes, (bytes(self.fetch()),)


@attrs.frozen
class Unresolved:
    """A reference from text that came with no folder: it can be printed and saved, but not read."""

    location: str

    def fetch(self) -> memoryview:
        """Raise, as there is nowhere to look."""
        raise LoadError(
            f"A tensor's contents are in {self.location!r}, and parsed text has no folder to find "
            "it in. Save the text beside that file, and load it by its path."
        )


class DataFolder:
    """Resolves the external references of the model at a path."""

    def __init__(self, model_path: Path | None, may_defer: bool = False) -> None:
        self._model_path = model_path
        self._may_defer = may_defer
        self._files: dict[str, DataFile] = {}
        # A mapping holds a descriptor, and some models have a file for each tensor.
        self._mappings_left = os.sysconf("SC_OPEN_MAX") // 2 if hasattr(os, "sysconf") else 4096

    def region(self, reference: Mapping[str, str], length: int) -> Region | Unresolved:
        """Where a tensor's `length` bytes are. The error's text continues "Tensor 'w' ..."."""
        location = reference.get("location", "")
        if problem := location_problem(location):
            raise LoadError(f"has its external data at {location!r}, which {problem}.")
        offset, stated = _count(reference, "offset"), _count(reference, "length")
        if stated not in (0, length):
            raise LoadError(f"needs {length:,} bytes for its shape, but refers to {stated:,}.")
        if self._model_path is None:
            if self._may_defer:
                return Unresolved(location)
            raise LoadError(
                f"has its external data in {location!r}. Load the model by its path, so that "
                "there is a folder to find that in."
            )
        if location not in self._files:
            self._files[location] = self._open(self._model_path, location)
        file = self._files[location]
        if offset + length > len(file.contents):
            raise LoadError(
                f"needs bytes {offset:,} to {offset + length:,} of the external data file "
                f"{location!r}, which is too short: it has {len(file.contents):,}. "
                + _why_short(file)
            )
        file.region_count += 1
        alignment = math.gcd(offset, _WIDEST_ALIGNMENT) if offset else 1
        file.claimed_bytes += length + alignment - 1
        return Region(file, offset, length)

    def _open(self, model_path: Path, location: str) -> DataFile:
        if not os.path.lexists(model_path.parent / location):
            model_path = Path(os.path.realpath(model_path))
        path = model_path.parent / location
        if not _is_confined(path, model_path):
            raise LoadError(
                f"has its external data at {location!r}, a link that leads outside the model's "
                "folder."
            )
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise LoadError(f"has its external data at {location!r}, which is not a file.")
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size < MAPPED_FROM_BYTES or self._mappings_left == 0:
                    return DataFile(model_path, location, file.read(), status)
                self._mappings_left -= 1
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return DataFile(model_path, location, mapping, status)
        except FileNotFoundError:
            raise LoadError(
                f"has its external data in {location!r}, which is missing from "
                f"{str(model_path.parent)!r}."
            ) from None
        except OSError as error:
            raise LoadError(
                f"has its external data in {location!r}, which cannot be read: {error.strerror}."
            ) from None


def location_problem(location: str) -> str | None:
    """Why a location does not name a file in or below a model's folder, on any system."""
    if not location or "\0" in location:
        return "is not a file name"
    if PureWindowsPath(location).anchor:
        return "is an absolute path"
    if posixpath.normpath(location.replace("\\", "/")).split("/")[0] == "..":
        return "is outside the model's folder"
    return None


def hub_blobs(path: Path) -> Path | None:
    """For a path in a snapshot of Hugging Face's cache, the folder that its links lead to."""
    folder = Path(os.path.realpath(path.parent))
    snapshots = next((parent for parent in folder.parents if parent.name == "snapshots"), None)
    return None if snapshots is None else snapshots.parent / "blobs"


def _is_confined(path: Path, model_path: Path) -> bool:
    real = Path(os.path.realpath(path))
    folders = (Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent)
    return any(map(real.is_relative_to, folders)) or real.parent == hub_blobs(model_path)


def _count(reference: Mapping[str, str], key: str) -> int:
    digits = reference.get(key, "0")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise LoadError(f"has external data whose {key} is {digits!r}, not a number of bytes.")
    return int(digits)


def _why_short(file: DataFile) -> str:
    if file.contents[:32].startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer; run `git lfs pull`."
    return "It is truncated, or belongs to another model."
