"""Blocks of edits that are checked as a whole and undone as a whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from graphkit.errors import GraphError
from graphkit.ir.changes import check
from graphkit.ir.core import ordering
from graphkit.ir.core.blocks import guarded
from graphkit.ir.core.forward import Graph, Node
from graphkit.ir.core.tree import Atomic, Tree
from graphkit.ir.inference import propagation


@guarded
def transaction(graph: Graph) -> Iterator[None]:
    """Defer checks to the end of the block, and undo it all on any exception.

    Only problems that the block brought count, so a broken model can be repaired in steps.
    """
    trees = graph._tree.family()
    known = _problems(trees)
    unsorted = {graph for tree in trees for graph in tree.disordered if not graph._nodes.is_sorted}
    with Atomic(*trees):
        for tree in trees:
            propagation.ensure_baseline(tree.root)
            tree.set(tree, "open_edits", tree.open_edits + 1)
        yield
        for tree in trees:
            tree.open_edits -= 1
        for culprit, message in _problems(trees).items():
            if culprit not in known:
                raise GraphError(message)
        for disturbed in [g for tree in trees for g in tree.disordered if g not in unsorted]:
            ordering.sort(disturbed)  # This raises for a cycle.


@guarded
def checked_edit(graph: Graph, readers: Iterable[Node] = ()) -> Iterator[None]:
    """One edit, undone if it raises or if it breaks one of `readers` outside a transaction.

    Nodes further downstream are inferred again only when their types are next needed.
    """
    tree = graph._tree
    # Done outside the journal, so that a rollback does not throw the work away.
    propagation.infer_unedited(graph)
    sound = [] if tree.open_edits else [node for node in readers if failure(node) is None]
    with Atomic(tree):
        propagation.ensure_baseline(graph)
        yield
        for node in sound:
            if node._graph is not None and (message := failure(node)):
                raise GraphError(
                    f"{message} If later edits mend this, make them in one `with model.edit():`."
                )


def failure(node: Node) -> str | None:
    """What is wrong with a node, if anything."""
    propagation.refresh(node.graph, node)
    return node.graph._tree.failed.get(node)


def _problems(trees: Sequence[Tree]) -> dict[object, str]:
    problems: dict[object, str] = {}
    for tree in trees:
        propagation.refresh(tree.root)
        for value in list(tree.unresolved):
            if message := check.definition_problem(value):
                problems[value] = message
            elif value.is_defined:
                tree.drop(tree.unresolved, value)
        problems.update(check.failures(tree).items())
    return problems
