"""Replaces an If whose condition is known with the branch that it takes."""

from __future__ import annotations

from graphkit.edit.replacing import remove_unused
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.building.clone import Cloner
from graphkit.ir.core import mutations
from graphkit.ops import ONNX_DOMAIN
from graphkit.passes.optimizations.rewriter import Rewriter, allows, rule
from graphkit.types import BOOL, OptionalType, Tensor


@rule("If")
def _decided_if(rewriter: Rewriter, node: Node) -> bool:
    condition = rewriter.array(node.input(0))
    if condition is None or condition.size != 1 or condition.dtype != BOOL:
        return False
    branch = node.attrs.get("then_branch" if condition.item() else "else_branch")
    if not isinstance(branch, Graph) or not _can_inline(node, branch):
        return False
    graph, following, read = node.graph, node._next, node.reads
    # With the If gone first, the branch's values can keep their names.
    mutations.detach_node(node)
    cloner = Cloner(outside=lambda value: value)
    for value in branch.initializers:
        assert isinstance(value.initializer, Tensor)
        cloner.values[value] = rewriter.constant(graph, following, value.initializer, value.name)
    copied = _bind_results(cloner, node, branch)
    nodes = [cloner.node(each, graph, following) for each in branch.nodes]
    for output, result in copied:
        nodes.append(Node._wired("Identity", ONNX_DOMAIN, "", [cloner.value(result)], [output], {}))
        mutations.insert_node(graph, nodes[-1], following)
    # The outputs had readers before they had producers, but all of those come later.
    graph._tree.set(graph.nodes, "is_sorted", True)
    remove_unused([*read, *cloner.values.values()])
    rewriter.revisit(nodes)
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
        is_own = result.graph is branch and result.producer and len(result._output_of) == 1
        if not is_own and not allows(node, "Identity", result.type):
            return False
    return True


def _bind_results(cloner: Cloner, node: Node, branch: Graph) -> list[tuple[Outlet, Outlet]]:
    """Have the branch's nodes compute the If's own outputs. Returns those that need a copy."""
    copied = []
    for output, result in zip(node.outputs, branch.outputs, strict=True):
        if output is None or not output.is_used:
            continue
        if result.graph is branch and result not in cloner.values:
            cloner.values[result] = output
        else:
            copied.append((output, result))
    return copied


RULES = (_decided_if,)
