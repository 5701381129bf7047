"""The function bodies by which ONNX defines some operators in terms of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from graphkit.formats import function_from_proto, node_to_proto
from graphkit.ir import Function, Node
from graphkit.ir.doors import unchecked
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.types import ValueType
from graphkit.types.proto import type_to_proto


def function_body(
    node: Node, attributes: Mapping[str, Any], types: Sequence[ValueType | None]
) -> Function | None:
    """The body of a node's operator for these input types, or None if ONNX gives it none.

    `attributes` are the node's, with references resolved. The body states its own opset: the
    newest that does not pass the node's or, if all do, the oldest.
    """
    schema = node.schema
    if schema is None or schema.onnx is None or node.captures:
        return None
    opsets = {opset.domain: opset.version for opset in node.graph.opsets}
    source, opset = schema.onnx, opsets[node.domain]
    if versions := source.context_dependent_function_opset_versions:
        call = _as_message(node, {**schema.defaults, **attributes}).SerializeToString()
        encoded = [type_to_proto(type_).SerializeToString() for type_ in types]
        try:
            serialized = source.get_context_dependent_function_with_opset_version(
                _nearest(versions, opset), call, encoded
            )
        except (RuntimeError, ValueError):  # the body depends on a type that is not known
            return None
    elif versions := source.function_opset_versions:
        serialized = source.get_function_with_opset_version(_nearest(versions, opset))
    else:
        return None
    proto = onnx.FunctionProto.FromString(serialized)
    if not proto.node:
        return None
    function = function_from_proto(proto)
    unchecked.set_opsets(function, opsets | {o.domain: o.version for o in proto.opset_import})
    unchecked.set_defaults(function, schema.defaults)
    unchecked.resolve(function)
    return function


def _as_message(node: Node, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    message = node_to_proto(node)
    for reference in [attribute for attribute in message.attribute if attribute.ref_attr_name]:
        message.attribute.remove(reference)
    for name in sorted(attributes.keys() - {attribute.name for attribute in message.attribute}):
        write_attribute(name, attributes[name], message.attribute.add())
    return message


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
