"""Replaces a node by the function body with which ONNX defines its operator."""

from __future__ import annotations

from graphkit.edit.function_bodies import function_body
from graphkit.ir import Outlet
from graphkit.ops import as_attributes
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch


def expand(patch: OpsetPatch, version: int) -> bool:
    """Spell a node out in simpler operators of the same opset. False if ONNX gives no way to."""
    node = patch.node
    try:
        plain = {name: patch.attr(name) for name in patch.schema.attributes}
    except ObstacleError:
        return False
    attributes = as_attributes(patch.schema, plain)
    body = function_body(node, attributes, patch.facts)
    if body is None or body.opset > version or node.subgraphs:
        return False
    pairs = zip(node.outputs, patch.inline(body, attributes), strict=False)
    (first, result), *others = [(old, new) for old, new in pairs if old is not None]
    patch.set_outputs([first])
    for old, new in others:
        patch.add("Identity", new, into=old)
    _take_over(patch, result)
    return True


def _take_over(patch: OpsetPatch, result: Outlet | None) -> None:
    """Make the node itself compute a result of the body, so that it stays in the graph."""
    last = None if result is None or result.is_used else result.producer
    if last is None or len(last.outputs) > 1 or last.subgraphs:
        patch.become("Identity", result)
    else:
        patch.become(last.op_type, *last.inputs, **last.attrs.stored)
        last.remove()
