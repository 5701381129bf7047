"""Finds, guards and maps the files that hold a model's external data."""

from __future__ import annotations

import mmap
import os
import posixpath
import stat
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import attrs

from graphkit.errors import LoadError

MAPPED_FROM_BYTES = 1 << 20
"""Smaller files are read whole, which holds no descriptor and puts them beyond harm."""

_COPY_BLOCK = 16 << 20


class ModelReplacedError(Exception):
    """The model's file was replaced while it was read, so its data may be another version's."""


@attrs.define(eq=False)
class DataFile:
    """One external file as it was when the model was opened. A rename over it does not reach it."""

    model_path: Path
    location: str
    contents: bytes | mmap.mmap
    status: os.stat_result
    region_count: int = 0

    @cached_property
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


def identity_of(path: Path) -> tuple[int, ...] | None:
    """What tells the file at a path from others, and from its later self; None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, *_version(status)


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
    """A data file that was not opened. References to it can be printed and saved, but not read."""

    location: str
    folder: str = ""
    """Where the model was, if it came from a file."""
    identity: tuple[int, ...] | None = None
    """The file's `identity_of` at that time."""

    def fetch(self) -> memoryview:
        """Raise, naming the file."""
        advice = "Save the model beside that file, and load it by its path"
        raise LoadError(
            f"A tensor's contents are in {self.location!r}, which was not read with the model. "
            f"{'Load the model again with its external data' if self.folder else advice}."
        )


class DataFolder:
    """Resolves the external references of the model at a path, or with `defers` only notes them.

    `model_status` is that of the model's file, which the caller holds open.
    """

    def __init__(
        self,
        model_path: Path | None,
        model_status: os.stat_result | None = None,
        defers: bool = False,
    ) -> None:
        self._model_path, self._model_status, self._defers = model_path, model_status, defers
        self._files: dict[str, DataFile | Unresolved] = {}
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
        if location not in self._files:
            try:
                self._files[location] = self._find(location)
            finally:
                self._check_model_is_current()
        file = self._files[location]
        if isinstance(file, Unresolved):
            return file
        if offset + length > len(file.contents):
            raise LoadError(
                f"needs bytes {offset:,} to {offset + length:,} of the external data file "
                f"{location!r}, which is too short: it has {len(file.contents):,}. "
                + _why_short(file)
            )
        file.region_count += 1
        return Region(file, offset, length)

    def _check_model_is_current(self) -> None:
        """A save replaces a model before its data, so data is a model's while that is in place."""
        if self._model_path is not None and self._model_status is not None:
            as_opened = self._model_status.st_ino, *_version(self._model_status)
            if identity_of(self._model_path) != as_opened:
                raise ModelReplacedError

    def _find(self, stated: str) -> DataFile | Unresolved:
        if self._model_path is None:
            if self._defers:
                return Unresolved(stated)
            raise LoadError(
                f"has its external data in {stated!r}. Load the model by its path, so that there "
                "is a folder to find that in, or with external_data=False."
            )
        # The model may be a link, and a writer on Windows may have used backslashes.
        models = (self._model_path, Path(os.path.realpath(self._model_path)))
        tried = [(model, name) for model in models for name in (stated, stated.replace("\\", "/"))]
        found = (each for each in tried if os.path.lexists(each[0].parent / each[1]))
        model, location = next(found, tried[-1])
        if self._defers:
            folder = os.path.realpath(model.parent)
            return Unresolved(stated, folder, identity_of(model.parent / location))
        return self._open(model, location)

    def _open(self, model_path: Path, location: str) -> DataFile:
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
                f"{str(model_path.parent)!r}. To open the graph without its weights, load it with "
                "external_data=False."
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
