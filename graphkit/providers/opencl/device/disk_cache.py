"""graphkit's cache folder. It needs no lock, because a file appears there whole or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "GRAPHKIT_CACHE_DIR"
_CHECKSUM_BYTES = 32


def read(name: str) -> bytes | None:
    """The contents of a file, if it is there and can be read."""
    with contextlib.suppress(OSError, RuntimeError):
        for folder in _folders():
            if (folder / name).exists():
                return (folder / name).read_bytes()
    return None


def write(name: str, contents: bytes) -> Path | None:
    """Keep a file for later processes. None if the folder cannot be written."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _folders()[0] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(contents)
            return draft.replace(path)
    return None


def read_binary(recipe: str) -> bytes | None:
    """The built program that was kept for a recipe. A damaged one could crash its driver."""
    kept = read(_binary_name(recipe)) or b""
    checksum, binary = kept[:_CHECKSUM_BYTES], kept[_CHECKSUM_BYTES:]
    return binary if binary and checksum == _checksum(recipe, binary) else None


def write_binary(recipe: str, binary: bytes) -> None:
    """Keep a built program. Its `recipe` spells out everything that it depends on."""
    write(_binary_name(recipe), _checksum(recipe, binary) + binary)


def _binary_name(recipe: str) -> str:
    return f"programs/{_checksum(recipe).hex()}.bin"


def _checksum(recipe: str, binary: bytes = b"") -> bytes:
    return hashlib.blake2b(recipe.encode() + binary, digest_size=_CHECKSUM_BYTES).digest()


def _folders() -> list[Path]:
    """Where files are looked for; the first gets new ones. RuntimeError if there is no home."""
    if named := os.environ.get(CACHE_VARIABLE):
        return [Path(named)]
    # Version 0.1 kept them here on every platform.
    former = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphkit"
    return [platformdirs.user_cache_path("graphkit", appauthor=False), former]
