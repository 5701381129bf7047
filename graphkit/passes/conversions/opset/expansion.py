"""Replaces a node by the function body with which ONNX defines its operator."""

from __future__ import annotations

from graphkit.edit.function_bodies import function_body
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
    patch.substitute(body, attributes)
    return True
