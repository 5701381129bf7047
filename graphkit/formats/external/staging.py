"""Writes files under temporary names, so that only renames ever touch the real ones."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Self

from graphkit.errors import GraphError

_TEMPORARY = re.compile(r"(?P<stem>.*)\.(?P<process>\d{1,9})-[0-9a-f]{8}\.tmp", re.DOTALL)


def is_temporary(name: str) -> bool:
    """Whether a save made this name up."""
    return _TEMPORARY.fullmatch(name) is not None


class Staging:
    """The temporary files for saving one model. Those that are left at the end are removed."""

    def __init__(self, model_path: Path) -> None:
        self._folder = model_path.parent
        # The name may already be as long as names can be.
        self._stem = f"{model_path.name[:40]}.{zlib.crc32(os.fsencode(model_path.name)):08x}"
        self._files: list[Path] = []
        self._lent: list[tuple[Path, Path, Path]] = []

    def write(self, target: Path, fill: Callable[[BinaryIO], object]) -> Path:
        """A new file that is ready to take the place of `target`."""
        path = self._folder / f"{self._stem}.{os.getpid()}-{secrets.token_hex(4)}.tmp"
        with path.open("xb") as file:
            self._files.append(path)
            replaces = target.exists()
            if replaces:
                with contextlib.suppress(OSError):
                    shutil.copymode(target, path)
            fill(file)
            if replaces:
                # Otherwise a power cut could keep the rename and lose the contents.
                file.flush()
                os.fsync(file.fileno())
        return path

    def lend(self, data: Path, first_model: Path, second_model: Path) -> None:
        """Keep `data` if the block ends after one staged model is renamed and before another is."""
        self._lent.append((data, first_model, second_model))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        in_use = [data for data, one, two in self._lent if not one.exists() and two.exists()]
        doomed = [path for path in self._files if path not in in_use]
        with contextlib.suppress(OSError):
            doomed += self._abandoned() if error is None else []
        for path in doomed:
            with contextlib.suppress(OSError):
                path.unlink()

    def _abandoned(self) -> list[Path]:
        """What earlier saves of this model left behind when they were killed."""
        matches = (_TEMPORARY.fullmatch(name) for name in os.listdir(self._folder))
        return [
            self._folder / match.string
            for match in matches
            if match and match["stem"] == self._stem and _has_ended(int(match["process"]))
        ]


def write_whole(path: Path, fill: Callable[[BinaryIO], object]) -> None:
    """Write a file so that the path holds the old contents or all of the new."""
    target = Path(os.path.realpath(path.expanduser()))
    try:
        if target.exists() and not target.is_file():
            raise GraphError(f"Cannot write {str(path)!r}: it is not a regular file.")
        with Staging(target) as staging:
            os.replace(staging.write(target, fill), target)
    except OSError as error:
        raise GraphError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def _has_ended(process: int) -> bool:
    if os.name != "posix":
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
