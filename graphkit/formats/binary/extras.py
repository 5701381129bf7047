"""What a file held beyond the IR, kept so that saving gives it back.

Loading compares each field of a message with what saving would write for it, and keeps both where
they differ. Saving writes the file's form as long as its own form is still the same. That one rule
covers fields that the IR lacks, fields from a newer ONNX, and other spellings of the same thing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from graphkit.formats.binary import wire
from graphkit.types import ValueType

Kept: TypeAlias = Mapping[int, tuple[bytes, bytes]]
"""By field number, what saving would have written on loading, and what the file had instead."""

NOTHING_KEPT: Kept = {}


def keep(in_file: Mapping[int, bytes], own: Mapping[int, bytes]) -> Kept:
    """The differences between a file's fields and graphkit's own encoding of them."""
    if in_file == own:
        return NOTHING_KEPT
    pairs = {n: (own.get(n, b""), in_file.get(n, b"")) for n in sorted({*in_file, *own})}
    return {n: pair for n, pair in pairs.items() if pair[0] != pair[1]} or NOTHING_KEPT


def keep_rest(message: Any, own: Mapping[int, bytes], *taken: str) -> Kept:
    """`keep` for a message, after clearing its `taken` fields, which are read on their own."""
    for field in taken:
        message.ClearField(field)
    return keep(wire.split(message.SerializeToString()), own)


def restore(own: wire.Fields, kept: Kept) -> wire.Fields:
    """Put the file's form in place of each field that has not changed, and return the fields."""
    for number, (as_loaded, in_file) in kept.items():
        if own.get(number, b"") == as_loaded:
            own[number] = in_file
    return own


@attrs.frozen
class Entry:
    """One listing of a value among a graph's inputs, outputs or value info."""

    rank: int
    kept: Kept


@attrs.frozen
class ValueExtras:
    """How a file described a value."""

    inputs: tuple[Entry, ...] = ()
    outputs: tuple[Entry, ...] = ()
    infos: tuple[Entry, ...] = ()
    was_typed: bool = False
    initializer: Kept | None = None
    is_unlisted: bool = False
    """Set for an initializer that a file below IR 4 left out of the inputs."""
    loaded_name: str | None = None
    """Set if parts of the file that the IR lacks may refer to the value by name."""


@attrs.frozen
class ForeignInfo:
    """A graph's description of a value that is outside it, or nowhere."""

    rank: int
    name: str
    type: ValueType | None
    fields: Mapping[int, bytes]


@attrs.frozen
class NodeExtras:
    """How a file described a node."""

    kept: Kept = NOTHING_KEPT
    attributes: Mapping[str, Kept] = attrs.Factory(dict)


@attrs.frozen
class GraphExtras:
    """How a file described a graph or a function."""

    kept: Kept = NOTHING_KEPT
    foreign_infos: tuple[ForeignInfo, ...] = ()
    foreign_outputs: tuple[ForeignInfo, ...] = ()
    annotated_names: frozenset[str] = frozenset()
    """The values that had a quantization annotation."""
    attributes: Mapping[str, Kept] = attrs.Factory(dict)


@attrs.frozen
class ModelExtras:
    """How a file described a model."""

    kept: Kept = NOTHING_KEPT
    ir_version: int | None = None
    needs: frozenset[int] = frozenset()
    """The IR versions that the contents called for, whatever the file stated."""


NEW_VALUE, NEW_NODE = ValueExtras(), NodeExtras()
NEW_GRAPH, NEW_MODEL = GraphExtras(), ModelExtras()
