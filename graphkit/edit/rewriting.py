"""Replaces patterns throughout a model: one for a user, or a list of rules for the optimiser."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphkit.edit import replacing
from graphkit.errors import GraphError
from graphkit.ir import Graph, Module, Node, check
from graphkit.ir.matching import Callback, Match, Pattern
from graphkit.ir.matching.callbacks import UndoError, main_graph_of
from graphkit.ir.tree import Atomic

_MAX_REWRITES_PER_NODE = 100


class Rule:
    """A pattern, its replacement and a condition, as for `rewrite`.

    The replacement and `where` take any of the pattern's arguments, and `match` and `op` too.
    A replacement declines a match by returning None.
    """

    def __init__(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        where: Callable[..., Any] | None = None,
    ) -> None:
        self._pattern = Pattern(pattern, where)
        self._replacement = Callback(replacement, "replacement", self._pattern.names)


def rewrite(
    module: Module,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    where: Callable[..., Any] | None = None,
    *,
    upgrade: Callable[[Module, int], object] | None = None,
) -> int:
    """Replace each match in the graph, its subgraphs and its functions, and return how many.

    Nodes are visited once, in order. If the replacement needs a newer opset,
    `upgrade(module, version)` is called first. A failure changes nothing.
    """
    rule = Rule(pattern, replacement, where)
    with contextlib.suppress(UndoError), module.edit():
        tried = 0
        while True:
            try:
                count = _rewrite_once(module, rule)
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


def apply_rules(module: Module, rules: Sequence[Rule]) -> int:
    """Apply rules until none matches, in one sweep that revisits what changes; return how often.

    At each node the first rule that matches wins. The opset stays, so a rule whose replacement
    needs a newer one is passed over.
    """
    with module.edit():
        return sum(_sweep(root, rules) for root in _roots(module))


class _OpsetTooOldError(Exception):
    def __init__(self, needed: int, graph: Graph) -> None:
        super().__init__(
            f"The replacement needs opset {needed}, and {graph.name or 'the graph'!r} "
            f"is at {graph.opset}. Use convert_opset first."
        )
        self.needed = needed


class _Applier:
    """Applies one rule within a main graph or function."""

    def __init__(self, rule: Rule, root: Graph) -> None:
        self._rule = rule
        self._trees = root._tree, main_graph_of(root)._tree
        self._native: set[tuple[str, ...]] = set()
        """Lists of operators that the replacement builds, known not to be decompositions."""
        self.operators = rule._pattern.root_operators(root)

    def apply(self, node: Node) -> list[Node] | None:
        """Replace the first match at a node that is not declined; return the nodes to revisit."""
        for found in self._rule._pattern.matches_at(node):
            try:
                if any(value.is_used for value in found.outputs) and (built := self._build(found)):
                    readers = [reader for value in found.outputs for reader in value.consumers]
                    replacing.splice(found, built)
                    return [*built.nodes, *readers]
            except GraphError as error:
                raise GraphError(f"In the replacement for node {node.label!r}: {error}") from None
        return None

    def _build(self, found: Match) -> replacing.Built | None:
        try:
            with Atomic(*self._trees):
                built = replacing.build(self._rule._replacement, found)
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
        needed = replacing.opset_needed(self._rule._replacement, found, builds_now)
        if needed > found.graph.opset:
            raise _OpsetTooOldError(needed, found.graph) from None


def _roots(module: Module) -> Iterator[Graph]:
    for root in (module.graph, *module.functions):
        check.resolve(root)
        yield root


def _rewrite_once(module: Module, rule: Rule) -> int:
    count = 0
    with Atomic(*(root._tree for root in (module.graph, *module.functions))):
        for root in _roots(module):
            applier = _Applier(rule, root)
            for node in root.find(applier.operators, subgraphs=True):
                count += _is_live(node) and applier.apply(node) is not None
    return count


def _sweep(root: Graph, rules: Sequence[Rule]) -> int:
    by_operator: dict[str, list[_Applier]] = {}
    for rule in rules:
        applier = _Applier(rule, root)
        for operator in applier.operators:
            by_operator.setdefault(operator, []).append(applier)
    # A dict serves as a stack that holds each node once.
    pending = dict.fromkeys(root.find(by_operator, subgraphs=True)[::-1])
    count, limit = 0, _MAX_REWRITES_PER_NODE * len(pending)
    while pending:
        node, _ = pending.popitem()
        changed = _apply_first(node, by_operator.get(node.op_type, [])) if _is_live(node) else None
        if changed is None:
            continue
        count += 1
        if count > limit:
            raise GraphError(f"The rules never stop rewriting, lately at node {node.label!r}.")
        pending |= dict.fromkeys(changed[::-1])
    return count


def _apply_first(node: Node, appliers: list[_Applier]) -> list[Node] | None:
    for applier in list(appliers):
        try:
            if (changed := applier.apply(node)) is not None:
                return changed
        except _OpsetTooOldError:
            appliers.remove(applier)
    return None


def _is_live(node: Node) -> bool:
    return node._graph is not None and node._graph._engaged
