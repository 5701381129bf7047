"""Reads and writes what a graph says about its values: inputs, outputs and value info."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import onnx

from graphkit.errors import GraphError
from graphkit.formats.binary import headers, wire
from graphkit.formats.binary.extras import (
    NEW_GRAPH,
    NEW_VALUE,
    NOTHING_KEPT,
    Entry,
    ForeignInfo,
    Kept,
    ValueExtras,
    keep,
    keep_rest,
    read_annotations,
    restore,
)
from graphkit.formats.binary.tensors import LABEL_FIELDS, StoredSparse, stored_form
from graphkit.ir import Function, Graph, Outlet
from graphkit.ir.core import mutations, naming
from graphkit.types import OpaqueType, SparseTensor, ValueType, refines, shape_of
from graphkit.types.proto import type_from_proto

_NEW_ENTRY = Entry(2**63, NOTHING_KEPT)


# Reading


def read_type(message: onnx.TypeProto) -> ValueType | None:
    """A type; None if it is incomplete, has an element type from a newer ONNX, or is not UTF-8."""
    try:
        type_ = innermost = type_from_proto(message)
    except GraphError:
        return None
    while innermost is not None and hasattr(innermost, "element"):
        innermost = innermost.element
    names = attrs.astuple(innermost) if isinstance(innermost, OpaqueType) else shape_of(innermost)
    return None if any(isinstance(name, bytes) for name in names or ()) else type_


class InfoReader:
    """Gathers the descriptions of one graph's values, of which each may have several."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._mentions: dict[Outlet, list[tuple[str, int, onnx.ValueInfoProto]]] = {}
        self.foreign: dict[str, list[ForeignInfo]] = {"outputs": [], "infos": []}

    def add(self, role: str, messages: Any, values: Iterable[Outlet | None]) -> None:
        """Note the messages for a field of `ValueExtras`. The first to state a thing decides it."""
        for rank, (message, value) in enumerate(zip(messages, values, strict=True)):
            if value is None or value._graph is not self._graph:
                name, fields = (
                    wire.decode_text(message.name),
                    wire.split(message.SerializeToString()),
                )
                self.foreign[role].append(ForeignInfo(rank, name, read_type(message.type), fields))
                continue
            read_annotations(value, message)
            if value._declared is None and (type_ := read_type(message.type)) is not None:
                mutations.set_declared(value, type_)
            self._mentions.setdefault(value, []).append((role, rank, message))

    def finish(self, lists_initializers: bool) -> None:
        """Give each value its extras."""
        for value in dict.fromkeys([*self._mentions, *self._graph._initializers]):
            own = headers.info_fields(value, value._declared)
            entries: dict[str, tuple[Entry, ...]] = {"inputs": (), "outputs": (), "infos": ()}
            for role, rank, message in self._mentions.get(value, ()):
                entries[role] += (Entry(rank, keep_rest(message, own, "name")),)
            value._extras = ValueExtras(
                entries["inputs"],
                entries["outputs"],
                entries["infos"],
                was_typed=value._declared is not None,
                initializer=_kept_labels(value),
                is_unlisted=lists_initializers and not entries["inputs"],
            )


def _kept_labels(value: Outlet) -> Kept | None:
    tensor = value._tensor
    if isinstance(tensor, SparseTensor):
        tensor = tensor.source.values if isinstance(tensor.source, StoredSparse) else None
    stored = None if tensor is None else stored_form(tensor)
    if stored is None:
        return None
    in_file = {n: field for n, field in stored.fields.items() if n in LABEL_FIELDS}
    return keep(in_file, headers.initializer_fields(value, value._name))


# Writing


@attrs.frozen
class InfoWriter:
    """Encodes the descriptions of one graph's values, each as a ValueInfoProto."""

    graph: Graph
    name_of: Callable[[Outlet], str]

    def inputs(self, with_initializers: bool) -> list[bytes]:
        """The inputs; below IR 4, the initializers are listed among them."""
        values = list(self.graph._inputs)
        if with_initializers:
            values = _with_constants(values, self.graph.initializers)
        return [self._boundary(value, _extras(value).inputs[:1]) for value in values]

    def outputs(self) -> list[bytes]:
        """The outputs."""
        foreign = {info.rank: info for info in (self.graph._extras or NEW_GRAPH).foreign_outputs}
        seen: dict[Outlet, int] = {}
        encoded = []
        for rank, value in enumerate(self.graph._outputs):
            count = seen[value] = seen.get(value, -1) + 1
            info = foreign.get(rank)
            if info is not None and info.name == self.name_of(value) and self._holds(info):
                encoded.append(wire.join_fields(info.fields))
            else:
                entries = _extras(value).outputs
                encoded.append(self._boundary(value, entries[count:] or entries))
        return encoded

    def infos(self) -> list[bytes]:
        """The value info: the file's in its order, and then any that is new."""
        ranked = [
            (info.rank, wire.join_fields(info.fields))
            for info in (self.graph._extras or NEW_GRAPH).foreign_infos
            if self._holds(info)
        ]
        for value in itertools.chain(self.graph._names.values(), self.graph._duplicates):
            if value._extras or value._declared or value._doc or value._metadata:
                declared = value.declared_type
                for entry in self._info_entries(value, declared):
                    ranked.append((entry.rank, self._encode(value, declared, entry.kept)))
        return [encoded for _, encoded in sorted(ranked, key=lambda pair: pair[0])]

    def _info_entries(self, value: Outlet, declared: ValueType | None) -> Sequence[Entry]:
        extras = _extras(value)
        says_something = declared is not None or value._doc or value._metadata
        is_listed = not isinstance(self.graph, Function) and (
            value._is_input or self.graph in value._output_of
        )
        if extras.infos:
            newly_listed = is_listed and not (extras.inputs or extras.outputs)
            outdated = extras.was_typed and not says_something
            return () if newly_listed or outdated else extras.infos
        return (_NEW_ENTRY,) if says_something and not is_listed and not value._tensor else ()

    def _boundary(self, value: Outlet, entries: Sequence[Entry]) -> bytes:
        type_ = value.declared_type
        edited_interface = self.graph._parent is None and self.graph._tree.has_baseline
        stays_untyped = entries and not _extras(value).was_typed and not edited_interface
        if type_ is None and not stays_untyped:
            type_ = value.type
        return self._encode(value, type_, entries[0].kept if entries else NOTHING_KEPT)

    def _encode(self, value: Outlet, type_: ValueType | None, kept: Kept) -> bytes:
        fields = headers.info_fields(value, type_)
        if type_ is not None and headers.INFO_TYPE in kept:
            as_loaded, in_file = kept[headers.INFO_TYPE]
            if fields[headers.INFO_TYPE] != as_loaded:
                fields[headers.INFO_TYPE] = _with_denotations(fields[headers.INFO_TYPE], in_file)
        name = wire.delimited(headers.INFO_NAME, wire.encode_text(self.name_of(value)))
        return name + wire.join_fields(restore(fields, kept))

    def _holds(self, info: ForeignInfo) -> bool:
        """Whether edits have left a description of an outer or missing value true."""
        if info.name in self.graph._names:
            return False
        value = naming.lookup(self.graph, info.name)
        if value is None or not self.graph._tree.has_baseline:
            return True
        return refines(value.type, info.type)


def _extras(value: Outlet) -> ValueExtras:
    return value._extras or NEW_VALUE


def _with_constants(inputs: list[Outlet], initializers: Iterable[Outlet]) -> list[Outlet]:
    """Inputs and initializers in the file's order, if the inputs are still in that order."""
    constants = [v for v in initializers if not v._is_input and not _extras(v).is_unlisted]
    ranks: Mapping[Outlet, int] = {
        value: (*_extras(value).inputs, _NEW_ENTRY)[0].rank for value in (*inputs, *constants)
    }
    if inputs == sorted(inputs, key=ranks.__getitem__):
        return sorted(ranks, key=ranks.__getitem__)
    return [*inputs, *constants]


def _with_denotations(type_field: bytes, in_file: bytes) -> bytes:
    """A type that an edit has changed, with what the file said that it and its axes denote."""
    new, old = (onnx.ValueInfoProto.FromString(field) for field in (type_field, in_file))
    if isinstance(old.type.denotation, str) and old.type.denotation:
        new.type.denotation = old.type.denotation
    dims, old_dims = new.type.tensor_type.shape.dim, old.type.tensor_type.shape.dim
    if len(dims) == len(old_dims):
        for dim, old_dim in zip(dims, old_dims, strict=True):
            if isinstance(old_dim.denotation, str) and old_dim.denotation:
                dim.denotation = old_dim.denotation
    return new.SerializeToString()
