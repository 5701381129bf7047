"""The function bodies by which ONNX defines some operators in terms of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from graphkit.formats import function_from_proto, node_to_proto
from graphkit.ir import Function, Node
from graphkit.ir.changes import imports
from graphkit.ir.changes.check import resolve
from graphkit.ops import OpSchema
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.types import ValueType
from graphkit.types.proto import type_to_proto


def function_body(
    node: Node, attributes: Mapping[str, Any], types: Sequence[ValueType | None]
) -> Function | None:
    """A standard node's body at the graph's opset, or None if ONNX gives it none."""
    schema = node.schema
    if schema is None or schema.onnx is None or node.captures:
        return None
    opsets = {opset.domain: opset.version for opset in node.graph.opsets}
    try:
        serialized = _serialized_body(node, schema, opsets[node.domain], attributes, types)
    except (RuntimeError, ValueError):  # the body depends on a type that is not known
        return None
    if not serialized:
        return None
    proto = onnx.FunctionProto.FromString(serialized)
    function = function_from_proto(proto)
    imports.set_opsets(function._tree, opsets | {o.domain: o.version for o in proto.opset_import})
    function._attrs = dict(schema.defaults)
    resolve(function)
    return function


def _serialized_body(
    node: Node,
    schema: OpSchema,
    opset: int,
    attributes: Mapping[str, Any],
    types: Sequence[ValueType | None],
) -> bytes:
    source = schema.onnx
    if source.has_context_dependent_function:
        call = node_to_proto(node)
        for reference in [attribute for attribute in call.attribute if attribute.ref_attr_name]:
            call.attribute.remove(reference)
            if reference.name in attributes:
                write_attribute(reference.name, attributes[reference.name], call.attribute.add())
        version = _nearest(source.context_dependent_function_opset_versions, opset)
        encoded = [type_to_proto(type_).SerializeToString() for type_ in types]
        return bytes(
            source.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), encoded
            )
        )
    if source.has_function:
        return bytes(
            source.get_function_with_opset_version(_nearest(source.function_opset_versions, opset))
        )
    return b""


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
