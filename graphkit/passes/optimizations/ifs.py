"""Replaces an If whose condition is known with the branch that it takes."""

from __future__ import annotations

from graphkit.edit.patch import Patch
from graphkit.ir import Graph, Node
from graphkit.ir.doors import editing, unchecked
from graphkit.passes.optimizations.rewriter import Rewriter, allows, rewrites
from graphkit.types import BOOL, OptionalType, Tensor


@rewrites("If")
def _decided_if(rewriter: Rewriter, node: Node) -> bool:
    condition = rewriter.array(node.input(0))
    if condition is None or condition.size != 1 or condition.dtype != BOOL:
        return False
    branch = node.attrs.get("then_branch" if condition.item() else "else_branch")
    if not isinstance(branch, Graph) or not _can_inline(node, branch):
        return False
    patch = Patch(node)
    pairs = list(zip(node.outputs, patch.inline(branch), strict=True))
    for output, result in pairs:
        if output is not None and result.producer in patch.added:
            unchecked.set_declared(result, editing.stated_type(output))
    patch.replace(pairs)
    rewriter.revisit(list(patch.added))
    return True


def _can_inline(node: Node, branch: Graph) -> bool:
    if branch.inputs or len(branch.outputs) != len(node.outputs):
        return False
    if not all(isinstance(value.initializer, Tensor) for value in branch.initializers):
        return False
    results = branch.outputs
    for output, result in zip(node.outputs, results, strict=True):
        if output is None:
            continue
        # If wraps a branch's result when the other branch gives an optional.
        if isinstance(output.type, OptionalType) != isinstance(result.type, OptionalType):
            return False
        is_own = result.producer in branch.nodes and len(editing.graphs_returning(result)) == 1
        if not is_own and not allows(node, "Identity", result.type):
            return False
    return True
