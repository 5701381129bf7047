"""Replaces a node by the function body with which ONNX defines its operator."""

from __future__ import annotations

from typing import Any

import onnx

from graphkit.formats import function_from_proto
from graphkit.ir import Function, Outlet
from graphkit.ir.building.clone import Cloner
from graphkit.ir.core import mutations
from graphkit.ops import as_attributes
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.passes.conversions.opset.adapters import ObstacleError, Site
from graphkit.passes.conversions.splice import add_node
from graphkit.types.proto import type_to_proto


def expand(site: Site, version: int) -> bool:
    """Spell a node out in simpler operators of the same opset. False if ONNX gives no way to."""
    node = site.node
    try:
        plain = {name: site.attr(name) for name in site.schema.attributes}
    except ObstacleError:
        return False
    attributes = as_attributes(site.schema, plain)
    body = None if node.subgraphs else _body(site, attributes, version)
    if body is None:
        return False
    cloner = Cloner(bound=attributes, prefix=f"{node.name or node.op_type}/")
    cloner.values = {formal: node.input(index) for index, formal in enumerate(body.inputs)}
    for member in body.nodes:
        cloner.node(member, node.graph, node)
    pairs = zip(node.outputs, body.outputs, strict=False)
    (first, result), *others = [(old, cloner.value(new)) for old, new in pairs if old is not None]
    site.set_outputs([first])
    for old, new in others:
        add_node(node.graph, node, "Identity", [new], old)
    _take_over(site, result)
    return True


def _take_over(site: Site, result: Outlet | None) -> None:
    """Make the node itself compute a result of the body, so that it stays in the graph."""
    last = None if result is None or result.is_used else result.producer
    if last is None or len(last.outputs) > 1 or last.subgraphs:
        site.become("Identity", result)
    else:
        site.become(last.op_type, *last.inputs, **last.attrs.stored)
        mutations.detach_node(last)


def _body(site: Site, attributes: dict[str, Any], version: int) -> Function | None:
    schema = site.schema.onnx
    fixed = [v for v in schema.function_opset_versions if v <= version]
    tailored = [v for v in schema.context_dependent_function_opset_versions if v <= version]
    if fixed:
        data = schema.get_function_with_opset_version(max(fixed))
    elif tailored:
        types = [type_to_proto(fact.type if fact else None) for fact in site.facts]
        data = schema.get_context_dependent_function_with_opset_version(
            max(tailored),
            _describe(site, attributes).SerializeToString(),
            [type_.SerializeToString() for type_ in types],
        )
    else:
        return None
    proto = onnx.FunctionProto.FromString(data)
    return function_from_proto(proto) if proto.node else None


def _describe(site: Site, attributes: dict[str, Any]) -> onnx.NodeProto:
    inputs, outputs = (
        ["" if value is None else value.name for value in values]
        for values in (site.node.inputs, site.node.outputs)
    )
    proto = onnx.NodeProto(op_type=site.node.op_type, input=inputs, output=outputs)
    for name, value in attributes.items():
        write_attribute(name, value, proto.attribute.add())
    return proto
