"""Compares a model's text with a file that is kept beside the tests."""

from __future__ import annotations

import difflib
import hashlib
import os
from pathlib import Path

from graphkit import formats
from graphkit.ir import Module
from graphkit.ir.doors import unchecked
from graphkit.types import STRING, Tensor

_MAX_SPELLED_ELEMENTS = 64
_MAX_DIFF_LINES = 60
_HOW_TO_UPDATE = "To accept it, pass update=True, or --gk-update-snapshots with gk_snapshot."


def assert_matches_snapshot(
    actual: Module | str, path: str | os.PathLike[str], update: bool = False
) -> None:
    """Fail, showing a diff, unless the file holds this model's text; with `update`, write it.

    A weight of over 64 elements appears as its type and a digest.
    """
    __tracebackhide__ = True
    path = Path(path)
    text = (actual if isinstance(actual, str) else _snapshot_text(actual)).rstrip("\n") + "\n"
    if update:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")
        return
    if not path.exists():
        raise AssertionError(f"There is no snapshot {path}. {_HOW_TO_UPDATE}")
    stored = path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    lines = list(difflib.unified_diff(stored, text.splitlines(), "snapshot", "actual", lineterm=""))
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f"... and {len(lines) - _MAX_DIFF_LINES} more lines."]
    if lines:
        raise AssertionError("\n".join([f"The text differs from {path}.", *lines, _HOW_TO_UPDATE]))


def _snapshot_text(module: Module) -> str:
    light, digests = module.copy(), []
    for graph in light.all_graphs():
        for value in graph.initializers:
            tensor = value.initializer
            if isinstance(tensor, Tensor) and tensor.size > _MAX_SPELLED_ELEMENTS:
                digests.append(f"# {value.name!r} is {tensor.type} with digest {_digest(tensor)}\n")
                unchecked.set_initializer(value, None)
                unchecked.set_declared(value, value.declared_type or tensor.type)
    return "".join(digests) + formats.module_to_text(light)


def _digest(tensor: Tensor) -> str:
    array = tensor.numpy()
    data = ascii(array.tolist()).encode() if tensor.dtype == STRING else array.tobytes()
    return hashlib.sha256(data).hexdigest()[:16]
