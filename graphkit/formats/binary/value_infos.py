"""Reads and writes what a graph says about its values: inputs, outputs and value info."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import onnx

from graphkit.errors import GraphError
from graphkit.formats.binary import extras, headers, wire
from graphkit.formats.binary.extras import NEW_VALUE, Entry, ForeignInfo, Kept, ValueExtras
from graphkit.formats.binary.tensors import LABEL_FIELDS, StoredSparse, stored_form
from graphkit.formats.binary.wire import VALUE_INFO
from graphkit.ir import Function, Graph, Outlet
from graphkit.ir.doors import stored
from graphkit.ir.doors.stored import Filling, ValueRecord
from graphkit.types import OpaqueType, SparseTensor, ValueType, refines, shape_of
from graphkit.types.proto import type_from_proto

_NEW_ENTRY = Entry(2**63, extras.NOTHING_KEPT)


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


@functools.lru_cache(maxsize=1024)
def _description(nameless: bytes) -> tuple[ValueRecord, Mapping[int, bytes]]:
    """What a ValueInfoProto states, and its fields. A graph's values share a few of these."""
    message = onnx.ValueInfoProto.FromString(nameless)
    return ValueRecord(read_type(message.type), None, *wire.read_notes(message)), wire.split(
        nameless
    )


class InfoReader:
    """Gathers the descriptions of one graph's values, of which each may have several."""

    def __init__(self, filling: Filling) -> None:
        self.filling = filling
        self.foreign: dict[str, list[ForeignInfo]] = {"outputs": [], "infos": []}
        self._listings: dict[Outlet, tuple[tuple[str, int, bytes], ...]] = {}

    def add(self, role: str, messages: Any, values: Iterable[Outlet | None]) -> None:
        """Note the messages for a field of `ValueExtras`. The first to state a thing decides it."""
        for rank, (message, value) in enumerate(zip(messages, values, strict=True)):
            if value is None or value.graph is not self.filling.graph:
                name, type_ = wire.decode_text(message.name), read_type(message.type)
                fields = wire.split(message.SerializeToString())
                self.foreign[role].append(ForeignInfo(rank, name, type_, fields))
                continue
            message.ClearField("name")
            nameless = message.SerializeToString()
            self.filling.describe(value, _description(nameless)[0])
            self._listings[value] = (*self._listings.get(value, ()), (role, rank, nameless))

    def finish(self, lists_initializers: bool) -> None:
        """Give each value its extras."""
        for value in dict.fromkeys([*self._listings, *self.filling.graph.initializers]):
            record = stored.value_record(value)
            own = headers.info_fields(record, record.declared)
            entries: dict[str, tuple[Entry, ...]] = {"inputs": (), "outputs": (), "infos": ()}
            for role, rank, nameless in self._listings.pop(value, ()):
                entries[role] += (Entry(rank, extras.keep(_description(nameless)[1], own)),)
            described = ValueExtras(
                entries["inputs"],
                entries["outputs"],
                entries["infos"],
                was_typed=record.declared is not None,
                initializer=_kept_labels(record, value.name),
                is_unlisted=lists_initializers and not entries["inputs"],
            )
            stored.annotate(value, extras=described)


def _kept_labels(value: ValueRecord, name: str) -> Kept | None:
    tensor = value.tensor
    if isinstance(tensor, SparseTensor):
        tensor = tensor.source.values if isinstance(tensor.source, StoredSparse) else None
    if tensor is None or (form := stored_form(tensor)) is None:
        return None
    in_file = {n: field for n, field in form.fields.items() if n in LABEL_FIELDS}
    return extras.keep(in_file, headers.initializer_fields(value, name))


# Writing


@attrs.frozen
class InfoWriter:
    """Encodes the descriptions of one graph's values, each as a ValueInfoProto."""

    graph: Graph
    name_of: Callable[[Outlet], str]
    types: dict[int, ValueType]
    """Gains each type that is written."""

    def inputs(self, with_initializers: bool) -> list[bytes]:
        """The inputs; below IR 4, the initializers are listed among them."""
        values = list(self.graph.inputs)
        if with_initializers:
            values = _with_constants(values, self.graph.initializers)
        return [self._boundary(value, _extras(value).inputs[:1]) for value in values]

    def outputs(self) -> list[bytes]:
        """The outputs."""
        foreign = {info.rank: info for info in self._graph_extras().foreign_outputs}
        seen: dict[Outlet, int] = {}
        encoded = []
        for rank, value in enumerate(self.graph.outputs):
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
            for info in self._graph_extras().foreign_infos
            if self._holds(info)
        ]
        listed = (
            () if isinstance(self.graph, Function) else (*self.graph.inputs, *self.graph.outputs)
        )
        boundary = set(listed)
        for value, record in stored.described_values(self.graph):
            if (declared := value.declared_type) is not record.declared:
                record = record._replace(declared=declared)
            for entry in _info_entries(record, value in boundary):
                ranked.append((entry.rank, self._encode(value, declared, entry.kept)))
        return [encoded for _, encoded in sorted(ranked, key=lambda pair: pair[0])]

    def _boundary(self, value: Outlet, entries: Sequence[Entry]) -> bytes:
        type_ = value.declared_type
        edited_interface = self.graph.parent is None and stored.was_edited(self.graph)
        stays_untyped = entries and not _extras(value).was_typed and not edited_interface
        if type_ is None and not stays_untyped:
            type_ = value.type
        return self._encode(value, type_, (*entries, _NEW_ENTRY)[0].kept)

    def _encode(self, value: Outlet, type_: ValueType | None, kept: Kept) -> bytes:
        fields = headers.info_fields(stored.value_record(value), type_)
        if type_ is not None:
            self.types[id(type_)] = type_
            if VALUE_INFO.type in kept and fields[VALUE_INFO.type] != kept[VALUE_INFO.type][0]:
                in_file = kept[VALUE_INFO.type][1]
                fields[VALUE_INFO.type] = _with_denotations(fields[VALUE_INFO.type], in_file)
        name = wire.text(VALUE_INFO.name, self.name_of(value))
        return name + wire.join_fields(extras.restore(fields, kept))

    def _holds(self, info: ForeignInfo) -> bool:
        """Whether edits have left a description of an outer or missing value true."""
        if info.name in stored.names(self.graph):
            return False
        if info.name not in self.graph or not stored.was_edited(self.graph):
            return True
        return refines(self.graph[info.name].type, info.type)

    def _graph_extras(self) -> extras.GraphExtras:
        return stored.extras(self.graph) or extras.NEW_GRAPH


def _extras(value: Outlet) -> ValueExtras:
    return stored.extras(value) or NEW_VALUE


def _info_entries(value: ValueRecord, is_listed: bool) -> Sequence[Entry]:
    as_loaded: ValueExtras = value.extras or NEW_VALUE
    says_something = value.declared is not None or value.doc or value.metadata
    if as_loaded.infos:
        newly_listed = is_listed and not (as_loaded.inputs or as_loaded.outputs)
        outdated = as_loaded.was_typed and not says_something
        return () if newly_listed or outdated else as_loaded.infos
    return (_NEW_ENTRY,) if says_something and not is_listed and not value.tensor else ()


def _with_constants(inputs: list[Outlet], initializers: Iterable[Outlet]) -> list[Outlet]:
    """Inputs and initializers in the file's order, if the inputs are still in that order."""
    constants = [v for v in initializers if not v.is_input and not _extras(v).is_unlisted]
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
