"""Replaces a node by the body that defines its operator."""

from __future__ import annotations

from graphkit.edit.function_bodies import build_body, function_body, misfit
from graphkit.ir import Node, Outlet
from graphkit.ops import AttrRef, as_attributes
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


def is_unofficial(node: Node) -> bool:
    """Whether a node is one that only ONNX Runtime has in the standard domain, and no namesake."""
    schema = node.schema
    if node.domain or schema is None or not schema.is_vendors:
        return False
    known = {k: v for k, v in node.attrs.stored.items() if not isinstance(v, AttrRef)}
    return len(known) < len(node.attrs.stored) or not misfit(node, node.inputs, known)


def spell_out(patch: OpsetPatch) -> None:
    """The adapter of every unofficial operator."""
    node, schema = patch.node, patch.schema
    attributes = as_attributes(schema, {name: patch.attr(name) for name in node.attrs})

    def build(*formals: Outlet) -> list[Outlet]:
        inputs = list(formals)
        for index in schema.structural_inputs:
            if (array := patch.fact(index).array) is not None:
                inputs[index] = formals[0].graph.constant(array)
        return build_body(node, inputs, attributes)[: len(node.outputs)]

    patch.spell(build)
