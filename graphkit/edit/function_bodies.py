"""The bodies by which ONNX, or an operator's record, defines it in terms of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from graphkit.errors import GraphError
from graphkit.formats import function_from_proto, node_to_proto
from graphkit.ir import Function, Node, Outlet
from graphkit.ir.doors import unchecked
from graphkit.ops import Fact, keywords_for, signature_fault
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.types.proto import type_to_proto

_BODY_OPSET = 23
"""It has Attention, RotaryEmbedding and RMSNormalization, which providers run whole."""


def function_body(
    node: Node, attributes: Mapping[str, Any], facts: Sequence[Fact | None]
) -> Function | None:
    """The body of a node's operator for these inputs, or None if it has none.

    `attributes` are the node's, with references resolved. The body states its own opset: the
    newest that does not pass the node's or, if all do, the oldest.
    """
    schema = node.schema
    if schema is not None and schema.body is not None:
        return _built_function(node, attributes, facts)
    if schema is None or schema.onnx is None or node.captures:
        return None
    opsets = {opset.domain: opset.version for opset in node.graph.opsets}
    source, opset = schema.onnx, opsets[node.domain]
    if versions := source.context_dependent_function_opset_versions:
        call = _as_message(node, {**schema.defaults, **attributes}).SerializeToString()
        encoded = [type_to_proto(f.type if f else None).SerializeToString() for f in facts]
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


def build_body(
    node: Node, inputs: Sequence[Outlet | None], attributes: Mapping[str, Any]
) -> list[Outlet]:
    """Run the builder code of a node's record on some values, and return its results."""
    schema = node.schema
    assert schema is not None
    assert schema.body is not None
    try:
        if reason := misfit(node, inputs, attributes):
            raise GraphError(reason)
        omitted = [index for index, value in enumerate(node.outputs) if value is None]
        keywords = keywords_for(schema.body, schema, attributes, len(node.outputs), None, omitted)
        results = schema.body(*inputs, **keywords)
    except GraphError as error:
        raise type(error)(f"Node {node.label!r} ({node.op_type}): {error}") from None
    return [results] if isinstance(results, Outlet) else list(results)


def misfit(
    node: Node, inputs: Sequence[Outlet | None], attributes: Mapping[str, Any]
) -> str | None:
    """Why a node is not the operator that its record describes: a newer form, or a namesake."""
    assert node.schema is not None
    facts = [None if value is None else value.fact for value in inputs]
    return signature_fault(node.schema, facts, attributes, len(node.outputs))


def _built_function(
    node: Node, attributes: Mapping[str, Any], facts: Sequence[Fact | None]
) -> Function:
    function = Function(node.op_type, node.domain, opset=max(node.graph.opset, _BODY_OPSET))
    inputs: list[Outlet | None] = []
    for index, fact in enumerate(facts):
        formal = function.input(f"input{index}", fact.type if fact else None)
        if fact is None:
            inputs.append(None)
        else:
            inputs.append(function.constant(fact.tensor) if fact.tensor else formal)
    for result in build_body(node, inputs, attributes):
        function.output(result.identity() if result.is_output else result)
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
