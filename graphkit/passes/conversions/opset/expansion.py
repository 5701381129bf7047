"""Replaces a node by the function body with which ONNX defines its operator."""

from __future__ import annotations

from graphkit.edit.function_bodies import function_body
from graphkit.ir import Outlet
from graphkit.ir.building.clone import Cloner
from graphkit.ir.core import mutations
from graphkit.ops import as_attributes
from graphkit.passes.conversions.opset.adapters import ObstacleError, Site
from graphkit.passes.conversions.splice import add_node


def expand(site: Site, version: int) -> bool:
    """Spell a node out in simpler operators of the same opset. False if ONNX gives no way to."""
    node = site.node
    try:
        plain = {name: site.attr(name) for name in site.schema.attributes}
    except ObstacleError:
        return False
    attributes = as_attributes(site.schema, plain)
    body = function_body(node, attributes, [fact and fact.type for fact in site.facts])
    if body is None or body.opset > version or node.subgraphs:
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
