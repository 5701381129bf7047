"""Compares a model's text with a file that is kept beside the tests."""

from __future__ import annotations

import difflib
import os
import re
from pathlib import Path

from graphkit import formats
from graphkit.errors import GraphError
from graphkit.ir import Module
from graphkit.ir.doors import unchecked
from graphkit.testing._stable_names import digest, stabilize
from graphkit.types import FLOAT32, Tensor, TensorType, parse_type, shape_of

_MAX_SPELLED_ELEMENTS = 64
_MAX_DIFF_LINES = 60
_STRING = r'"(?:[^"\\]|\\.)*"'
_DIM = rf"(?:{_STRING}|\w+|\?)"
_SHAPE = rf"\[(?:{_DIM}(?:, ?{_DIM})*)?\]"
_SHAPE_OR_STRING = re.compile(rf"({_STRING}|(?<=\w){_SHAPE})")
_HOW_TO_UPDATE = "To accept it, pass update=True, or --gk-update-snapshots with gk_snapshot."


def assert_matches_snapshot(
    actual: Module | str,
    path: str | os.PathLike[str],
    update: bool = False,
    *,
    stable: bool = False,
) -> None:
    """Fail, showing a diff, unless the file holds this model's text; with `update`, write it.

    A weight of over 64 elements appears as its type and a digest. Where the file has `?` for a
    size, or `[]` for a shape, the model may know more. With `stable`, names that end in a number,
    such as `Relu_7`, are written in a way that adding an unrelated node does not change. A file
    that was written without `stable` still matches.
    """
    __tracebackhide__ = True
    path = Path(path)
    text = _snapshot_text(actual, stable)
    if update:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")
        return
    if not path.exists():
        raise AssertionError(f"There is no snapshot {path}. {_HOW_TO_UPDATE}")
    stored = path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    lines = list(
        difflib.unified_diff(
            stored, _as_stored(text.splitlines(), stored), "snapshot", "actual", lineterm=""
        )
    )
    if (
        lines
        and stable
        and _as_stored(_snapshot_text(actual, False).splitlines(), stored) == stored
    ):
        return
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f"... and {len(lines) - _MAX_DIFF_LINES} more lines."]
    if lines:
        raise AssertionError("\n".join([f"The text differs from {path}.", *lines, _HOW_TO_UPDATE]))


def _as_stored(lines: list[str], stored: list[str]) -> list[str]:
    """The lines, each as it is stored if it only says more of some shapes."""
    if len(lines) != len(stored):
        return lines
    pairs = zip(lines, stored, strict=True)
    return [old if new == old or re.fullmatch(_pattern(old), new) else new for new, old in pairs]


def _pattern(line: str) -> str:
    """A pattern for a line, and for the same line with more known of its shapes."""
    parts = _SHAPE_OR_STRING.split(line)
    for index in range(len(parts)):
        is_shape = index % 2 and parts[index].startswith("[")
        parts[index] = _shape_pattern(parts[index]) if is_shape else re.escape(parts[index])
    return "".join(parts)


def _shape_pattern(text: str) -> str:
    try:
        shape = shape_of(parse_type(f"float{text}"))
    except GraphError:
        return re.escape(text)
    if shape is None:
        return f"(?:{_SHAPE})?"
    written = re.findall(_DIM, text[1:-1])
    # A stored name may be a placeholder, or an expression that is now spelled another way.
    spelled = re.findall(_DIM, str(TensorType(FLOAT32, shape)).removeprefix("float")[1:-1])
    sizes = [
        _DIM if dim is None else f"(?:{re.escape(old)}|{re.escape(new)})"
        for dim, old, new in zip(shape, written, spelled, strict=True)
    ]
    return rf"\[{', ?'.join(sizes)}\]"


def _snapshot_text(actual: Module | str, stable: bool) -> str:
    return (actual if isinstance(actual, str) else _model_text(actual, stable)).rstrip("\n") + "\n"


def _model_text(module: Module, stable: bool) -> str:
    light, digests = module.copy(), []
    if stable:
        stabilize(light)
    for graph in light.all_graphs():
        for value in graph.initializers:
            tensor = value.initializer
            if isinstance(tensor, Tensor) and tensor.size > _MAX_SPELLED_ELEMENTS:
                digests.append(f"# {value.name!r} is {tensor.type} with digest {digest(tensor)}\n")
                unchecked.set_initializer(value, None)
                unchecked.set_declared(value, value.declared_type or tensor.type)
    return "".join(digests) + formats.module_to_text(light)
