"""Writes files under temporary names, so that only renames ever touch the real ones."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

from graphkit.errors import GraphError
from graphkit.formats.external.data_files import hub_blobs, identity_of

_TEMPORARY = re.compile(r"(?P<stem>.*)\.(?P<process>\d{1,9})-[0-9a-f]{8}\.tmp", re.DOTALL)


def is_temporary(name: str) -> bool:
    """Whether a save made this name up."""
    return _TEMPORARY.fullmatch(name) is not None


def link_target(path: Path) -> Path | None:
    """The file behind a path; None if it is a blob of Hugging Face's cache, which others share."""
    real = Path(os.path.realpath(path))
    return None if path.is_symlink() and real.parent == hub_blobs(path) else real


class Staging:
    """The temporary files for saving one model. Those that are left at the end are removed."""

    def __init__(self, model_path: Path) -> None:
        self._folder, self._stem = model_path.parent, _stem(model_path)
        self._files: list[Path] = []
        self._lent: list[tuple[Path, Path, Path]] = []

    def write(
        self, target: Path, fill: Callable[[BinaryIO], object], related: Iterable[Path] = ()
    ) -> Path:
        """A new file that is ready to take the place of `target`, with its owner and permissions.

        Whoever cannot read one of the `related` files cannot read this one. With no target yet,
        the first of those gives the owner and permissions.
        """
        replaces = target.exists()
        # A rename would replace a read-only file without asking.
        if replaces and not os.access(target, os.W_OK) and link_target(target) is not None:
            raise OSError(errno.EACCES, f"The file {target.name!r} is read-only")
        models = [each.stat() for each in (target, *related) if each.exists()]
        path = self._folder / f"{self._stem}.{os.getpid()}-{secrets.token_hex(4)}.tmp"
        mode = 0o600 if models else 0o666
        self._files.append(path)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if models and sys.platform != "win32":
                _copy_access(file.fileno(), *models)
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


@contextlib.contextmanager
def sole_saver(model_path: Path) -> Iterator[None]:
    """Wait for other saves of a model and its data, whose renames must not interleave with ours."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    path = model_path.parent / f"{_stem(model_path)}.lock.tmp"
    while True:
        lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            # The last holder removed its file, and a lock on that keeps nobody out.
            if (identity := identity_of(path)) and identity[0] == os.fstat(lock).st_ino:
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        path.unlink()
                    with contextlib.suppress(OSError):  # A forked child may share the descriptor.
                        fcntl.flock(lock, fcntl.LOCK_UN)
                return
        finally:
            os.close(lock)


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


def _stem(model_path: Path) -> str:
    # The name may already be as long as names can be.
    return f"{model_path.name[:40]}.{zlib.crc32(os.fsencode(model_path.name)):08x}"


def _copy_access(file: int, like: os.stat_result, *related: os.stat_result) -> None:
    """Each step is as far as the process's rights and the file system allow."""
    for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(file, owner, group)
    mode, group = stat.S_IMODE(like.st_mode), os.fstat(file).st_gid
    for status in (like, *related):
        # To a file of another group, the members of this one's are anyone.
        if not status.st_mode & (stat.S_IRGRP if status.st_gid == group else stat.S_IROTH):
            mode &= ~stat.S_IRWXG
        if not status.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
    with contextlib.suppress(OSError):
        os.fchmod(file, mode)


def _has_ended(process: int) -> bool:
    if os.name != "posix":
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
