"""Spells ONNX Runtime's own operators out in standard ones."""

from __future__ import annotations

from graphkit.edit.function_bodies import build_body
from graphkit.edit.patch import Patch
from graphkit.edit.values import results_of
from graphkit.errors import GraphError, OpsetTooOldError, warn
from graphkit.ir import Function, Module, Node
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import ONNX_DOMAIN, newest_version
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.opset import convert_opset
from graphkit.passes.inline_functions import inline_functions
from graphkit.types import shape_of, shapes_conflict


def to_standard(module: Module) -> None:
    """Replace every operator that has a standard form with it, raising the opset if need be.

    A warning names the operators of other runtimes that are left. A failure changes nothing.
    """
    with module.edit():
        whole_model.settle(module)
        _drop_false_shapes(module)
        # A body depends on types and attributes, which only a call decides.
        if any(isinstance(editing.root_of(node), Function) for node in _with_bodies(module)):
            inline_functions(module)
        had = {node.domain for node in _with_bodies(module)} - {ONNX_DOMAIN}
        needed = max(map(opset_needed, _with_bodies(module)), default=module.opset)
        if needed > module.opset:
            convert_opset(module, needed)
        for node in _with_bodies(module):
            if editing.is_live(node):
                spell_out(node)
        left = list(module.all_nodes())
        unused = had - {node.domain for node in left}
        opsets = editing.opsets(module.graph)
        unchecked.set_opsets(module.graph, {d: v for d, v in opsets.items() if d not in unused})
        foreign = {n.op_type for n in left if not n.function and not (n.schema and n.schema.onnx)}
        if foreign:
            warn(f"These operators have no standard form, and stay: {', '.join(sorted(foreign))}.")


def spell_out(node: Node) -> None:
    """Put a node's body in its place, at its graph's opset."""
    patch = Patch(node)
    with patch.building():
        results = build_body(node, node.inputs, node.attrs.stored)
    patch.replace(zip(node.outputs, results, strict=False))


def _drop_false_shapes(module: Module) -> None:
    """ONNX Runtime overlooks a declared shape that a node contradicts, and others do not."""
    for value in (value for node in module.all_nodes() for value in results_of(node)):
        if shapes_conflict(shape_of(value.declared_type), shape_of(looking.inferred_type(value))):
            unchecked.set_declared(value, None)


def _with_bodies(module: Module) -> list[Node]:
    return [node for node in module.all_nodes() if node.schema and node.schema.body]


def opset_needed(node: Node) -> int:
    """The lowest opset, from the graph's on, at which a node's body can be built."""
    for version in range(max(node.graph.opset, 1), (newest_version(ONNX_DOMAIN) or 0) + 1):
        try:
            with editing.attempt(node.graph):
                editing.assume_opset(node.graph, version)
                with Patch(node).building():
                    build_body(node, node.inputs, node.attrs.stored)
                raise editing.UndoError
        except OpsetTooOldError:
            continue
        return version
    raise GraphError(f"Node {node.label!r} ({node.op_type}) needs a newer onnx to be spelled out.")
