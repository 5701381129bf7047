"""Chooses the IR version that a model is saved with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx

from graphkit.formats.binary import wire
from graphkit.formats.binary.extras import NEW_MODEL
from graphkit.ir import Function, Graph, Module
from graphkit.ir.doors import stored
from graphkit.ops import ML_DOMAIN, ONNX_DOMAIN, AttrKind, AttrList
from graphkit.types import OptionalType, SparseTensor, SparseTensorType, Tensor, ValueType
from graphkit.types.dtypes import DTYPES_BY_NAME

FREE_INITIALIZERS = 4
"""Before this version, initializers are constants that are listed among the inputs."""

_SPARSE_TENSORS = 6
_FUNCTIONS = _OPTIONAL_AND_SPARSE_TYPES = 8
_ATTRIBUTE_DEFAULTS = 9
_METADATA = _OVERLOADS = _FUNCTION_VALUE_INFO = 10
_DEVICE_CONFIGURATIONS = 11
_DTYPE_NAMES = {
    4: ("bfloat16",),
    9: ("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"),
    10: ("int4", "uint4"),
    11: ("float4e2m1",),
    12: ("float8e8m0",),
    13: ("int2", "uint2"),
    14: ("float6e2m3", "float6e3m2"),
}
_DTYPES = {DTYPES_BY_NAME.get(name): ir for ir, names in _DTYPE_NAMES.items() for name in names}
_OPSET_COLUMNS = {ONNX_DOMAIN: 2, ML_DOMAIN: 3}
_PLAIN_LISTS = frozenset([AttrKind.INTS, AttrKind.FLOATS, AttrKind.STRINGS])


def ir_version_of(module: Module) -> int:
    """The IR version that saving would write.

    A new model gets the lowest, 4 or above, that its opsets and contents allow. A loaded one keeps
    its own unless an edit needs more, and one that the user states yields only to the contents.
    """
    stated, extras = stored.stated_ir_version(module), stored.extras(module) or NEW_MODEL
    if stated is None:
        return max({FREE_INITIALIZERS} | needed_versions(module))
    needs = needed_versions(module) if stated == extras.ir_version else _content_needs(module)
    return max({stated} | (needs - extras.needs))


def needed_versions(module: Module) -> frozenset[int]:
    """The IR versions that brought the opsets and features that a model uses."""
    return _content_needs(module) | {_opset_need(o.domain, o.version) for o in module.opsets}


def _opset_need(domain: str, version: int) -> int:
    if domain not in _OPSET_COLUMNS:
        return 0
    releases: list[Any] = onnx.helper.VERSION_TABLE
    knowing = (row[1] for row in releases if row[_OPSET_COLUMNS[domain]] >= version)
    return int(next(knowing, onnx.IR_VERSION))


def _content_needs(module: Module) -> frozenset[int]:
    return frozenset(need for graph in module.all_graphs() for need in _graph_needs(graph))


def _graph_needs(graph: Graph) -> Iterator[int]:
    # Nodes and values share most of what they hold, so each such object is looked at once.
    held: dict[int, object] = {}
    if graph.metadata:
        yield _METADATA
    if isinstance(graph, Function):
        held = {id(default): default for default in graph.attrs.values() if default is not None}
        yield from (
            _FUNCTIONS,
            _ATTRIBUTE_DEFAULTS if held else 0,
            _OVERLOADS if graph.overload else 0,
        )
    for value, (declared, tensor, doc, metadata, _) in stored.described_values(graph):
        held[id(declared)], held[id(tensor)] = declared, tensor
        if metadata:
            yield _METADATA
        if tensor is not None and value.is_input:
            yield FREE_INITIALIZERS
        if (declared or doc) and isinstance(graph, Function):
            yield _FUNCTION_VALUE_INFO
    fields = stored.node_fields(graph, "attrs", "overload", "metadata", "extras")
    for attributes, overload, metadata, extras in fields:
        if metadata or overload:
            yield _METADATA if metadata else _OVERLOADS
        if extras is not None and wire.NODE.device_configurations in extras.kept:
            yield _DEVICE_CONFIGURATIONS
        for attribute in attributes.values():
            held[id(attribute)] = attribute
    for each in held.values():
        yield from _attribute_needs(each)


def _attribute_needs(value: object) -> Iterator[int]:
    if isinstance(value, AttrList):
        for item in () if value.kind in _PLAIN_LISTS else value:
            yield from _attribute_needs(item)
    elif isinstance(value, Tensor):
        yield _DTYPES.get(value.dtype, 0)
    elif isinstance(value, SparseTensor):
        yield max(_SPARSE_TENSORS, _DTYPES.get(value.dtype, 0))
    while isinstance(value, ValueType):
        if isinstance(value, OptionalType | SparseTensorType):
            yield _OPTIONAL_AND_SPARSE_TYPES
        if hasattr(value, "dtype"):
            yield _DTYPES.get(value.dtype, 0)
        value = getattr(value, "element", None)
