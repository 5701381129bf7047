"""Replaces patterns throughout a model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from graphkit.edit import replacing
from graphkit.errors import GraphError
from graphkit.ir import Graph, Module, Node
from graphkit.ir.changes import check
from graphkit.ir.core.tree import Atomic
from graphkit.ir.matching import Callback, Match, Pattern
from graphkit.ir.matching.callbacks import UndoError, main_graph_of


def rewrite(
    module: Module,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    where: Callable[..., Any] | None = None,
    *,
    upgrade: Callable[[Module, int], object] | None = None,
) -> int:
    """Replace each match in the graph, its subgraphs and its functions, and return how many.

    The replacement and `where` take any of the pattern's arguments, and `match` and `op` too; a
    replacement declines a match by returning None.

    Nodes are visited once, in order. If the replacement needs a newer opset,
    `upgrade(module, version)` is called first. A failure changes nothing.
    """
    traced = Pattern(pattern, where)
    callback = Callback(replacement, "replacement", traced.names)
    with contextlib.suppress(UndoError), module.edit():
        tried = 0
        while True:
            try:
                count = _rewrite_once(module, traced, callback)
            except _OpsetTooOldError as error:
                if upgrade is None or error.needed <= tried:
                    raise GraphError(str(error)) from None
                tried = error.needed
                upgrade(module, max(tried, module.opset))
                continue
            if not count:
                raise UndoError
            return count
    return 0


class _OpsetTooOldError(Exception):
    def __init__(self, needed: int, graph: Graph) -> None:
        super().__init__(
            f"The replacement needs opset {needed}, and {graph.name or 'the graph'!r} "
            f"is at {graph.opset}. Use convert_opset first."
        )
        self.needed = needed


class _Applier:
    """Replaces one pattern within a main graph or function."""

    def __init__(self, pattern: Pattern, replacement: Callback, root: Graph) -> None:
        self._pattern, self._replacement = pattern, replacement
        self._trees = root._tree, main_graph_of(root)._tree
        self._native: set[tuple[str, ...]] = set()
        """Lists of operators that the replacement builds, known not to be decompositions."""
        self.operators = pattern.root_operators(root)

    def apply(self, node: Node) -> bool:
        """Replace the first match at a node that is not declined, and say if there was one."""
        for found in self._pattern.matches_at(node):
            try:
                if any(value.is_used for value in found.outputs) and (built := self._build(found)):
                    replacing.splice(found, built)
                    return True
            except GraphError as error:
                raise GraphError(f"In the replacement for node {node.label!r}: {error}") from None
        return False

    def _build(self, found: Match) -> replacing.Built | None:
        try:
            with Atomic(*self._trees):
                built = replacing.build(self._replacement, found)
                if built is None or replacing.changes_nothing(found, built):
                    raise UndoError
                self._check_native(found, built)
        except UndoError:
            return None
        except GraphError:
            self._check_opset(found, builds_now=False)
            raise
        return built

    def _check_native(self, found: Match, built: replacing.Built) -> None:
        """Look for a decomposed method, once for each list of operators that is built."""
        operators = tuple(node.op_type for node in built.nodes)
        if len(operators) > 1 and operators not in self._native:
            # A replacement that names what it adds cannot be built a second time.
            with contextlib.suppress(GraphError):
                self._check_opset(found, builds_now=True)
            self._native.add(operators)

    def _check_opset(self, found: Match, builds_now: bool) -> None:
        needed = replacing.opset_needed(self._replacement, found, builds_now)
        if needed > found.graph.opset:
            raise _OpsetTooOldError(needed, found.graph) from None


def _roots(module: Module) -> Iterator[Graph]:
    for root in (module.graph, *module.functions):
        check.resolve(root)
        yield root


def _rewrite_once(module: Module, pattern: Pattern, replacement: Callback) -> int:
    count = 0
    with Atomic(*(root._tree for root in (module.graph, *module.functions))):
        for root in _roots(module):
            applier = _Applier(pattern, replacement, root)
            for node in root.find(applier.operators, subgraphs=True):
                count += _is_live(node) and applier.apply(node)
    return count


def _is_live(node: Node) -> bool:
    return node._graph is not None and node._graph._engaged
