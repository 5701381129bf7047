"""Replaces patterns throughout a model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from graphkit.edit.patch import Patch, needs_copy, remove_unused
from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, hosting, unchecked
from graphkit.ir.matching import Callback, Match, Pattern
from graphkit.ops import ONNX_DOMAIN, newest_version, standard_names
from graphkit.types import shape_of, types_conflict


def rewrite(
    module: Module,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    where: Callable[..., Any] | None = None,
    *,
    upgrade: Callable[[Module, int], object],
) -> int:
    """Replace each match in the graph, its subgraphs and its functions, and return how many.

    The replacement and `where` take any of the pattern's arguments, and `match` and `op` too; a
    replacement declines a match by returning None.

    Nodes are visited once, in order. If the replacement needs a newer opset,
    `upgrade(module, version)` is called first. A failure changes nothing.
    """
    traced = Pattern(pattern, where)
    callback = Callback(replacement, "replacement", traced.names)
    with contextlib.suppress(editing.UndoError), module.edit():
        tried = 0
        while True:
            try:
                count = _rewrite_once(module, traced, callback)
            except _UpgradeNeededError as error:
                if error.needed <= tried:
                    raise GraphError(str(error)) from None
                tried = error.needed
                upgrade(module, max(tried, module.opset))
                continue
            if not count:
                raise editing.UndoError
            return count
    return 0


class _UpgradeNeededError(Exception):
    def __init__(self, needed: int, graph: Graph) -> None:
        super().__init__(
            f"The replacement needs opset {needed}, and {graph.name or 'the graph'!r} "
            f"is at {graph.opset}. Use convert_opset first."
        )
        self.needed = needed


def _rewrite_once(module: Module, pattern: Pattern, replacement: Callback) -> int:
    count = 0
    with editing.attempt(module.graph, *module.functions):
        for root in (module.graph, *module.functions):
            unchecked.resolve(root)
            replacer = _Replacer(pattern, replacement)
            for node in root.find(pattern.root_operators(root), subgraphs=True):
                count += editing.is_live(node) and replacer.replace_at(node)
    return count


class _Replacer:
    """Replaces one pattern within a main graph or function."""

    def __init__(self, pattern: Pattern, replacement: Callback) -> None:
        self._pattern, self._replacement = pattern, replacement
        self._native: set[tuple[str, ...]] = set()
        """Lists of operators that the replacement builds, known not to be decompositions."""

    def replace_at(self, node: Node) -> bool:
        """Replace the first match at a node that is not declined, and say if there was one."""
        for found in self._pattern.matches_at(node):
            try:
                if any(value.is_used for value in found.outputs) and self._replace(found):
                    return True
            except GraphError as error:
                raise GraphError(f"In the replacement for node {node.label!r}: {error}") from None
        return False

    def _replace(self, found: Match) -> bool:
        patch = Patch(found.root)
        try:
            with editing.attempt(found.graph):
                results, constants = self._build(found, patch)
                if not results or _changes_nothing(found, results):
                    results = []
                    raise editing.UndoError
                self._check_native(found, patch)
        except GraphError:
            self._check_opset(found, builds_now=False)
            raise
        if results:
            _apply(found, patch, results)
            remove_unused(constants)
        return bool(results)

    def _build(self, found: Match, patch: Patch) -> tuple[list[Outlet], list[Outlet]]:
        """The replacement's results, if any, and the constants that stand for attributes."""
        graph = found.graph
        with patch.building():
            constants = {
                name: graph.constant(value.value)
                for name, value in found.arguments.items()
                if isinstance(value, Outlet) and not editing.is_present(value) and value.tensor
            }
            arguments = {**found.arguments, **constants, "match": found, "op": graph.op}
            returned = self._replacement(arguments)
            return [] if returned is None else _results(returned, found), list(constants.values())

    def _check_native(self, found: Match, patch: Patch) -> None:
        """Look for a decomposed method, once for each list of operators that is built."""
        operators = tuple(node.op_type for node in patch.added)
        if len(operators) > 1 and operators not in self._native:
            # A replacement that names what it adds cannot be built a second time.
            with contextlib.suppress(GraphError):
                self._check_opset(found, builds_now=True)
            self._native.add(operators)

    def _check_opset(self, found: Match, builds_now: bool) -> None:
        needed = self._opset_needed(found, builds_now)
        if needed > found.graph.opset:
            raise _UpgradeNeededError(needed, found.graph) from None

    def _opset_needed(self, found: Match, builds_now: bool) -> int:
        """The lowest opset, from the graph's on, at which the replacement is not decomposed.

        Raises if it builds at none.
        """
        current = found.graph.opset
        errors = []
        for newest in range(max(current, newest_version(ONNX_DOMAIN) or 0), current - 1, -1):
            operators = self._operators_at(newest, found)
            if isinstance(operators, list):
                break
            errors.append(operators)
        else:
            # That an operator is too new is not the fault, if the replacement fails later on too.
            raise next((e for e in errors[::-1] if not isinstance(e, OpsetTooOldError)), errors[-1])
        introduced = standard_names(ONNX_DOMAIN)
        # The builder adds CastLike to type literals, where the opset has it, without being asked.
        least = max([current, *(introduced[name] for name in operators if name != "CastLike")])
        if least == current and builds_now:
            return current
        versions = range(max(least, current + 1), newest)
        return next((v for v in versions if isinstance(self._operators_at(v, found), list)), newest)

    def _operators_at(self, version: int, found: Match) -> list[str] | GraphError:
        """The standard operators that the replacement would add at an opset, or why it fails."""
        patch = Patch(found.root)
        try:
            with editing.attempt(found.graph):
                editing.assume_opset(found.graph, version)
                results, _ = self._build(found, patch)
                operators = [n.op_type for n in patch.added if results and n.is_op(n.op_type)]
                raise editing.UndoError
        except GraphError as error:
            return error
        return operators


def _results(returned: Any, found: Match) -> list[Outlet]:
    olds = found.outputs
    several = isinstance(returned, tuple | list) and (
        len(olds) > 1 or any(isinstance(item, Outlet) for item in returned)
    )
    operands: Sequence[Any] = returned if several else [returned]
    if len(operands) != len(olds):
        raise GraphError(f"it returns {len(operands)} values, and the pattern {len(olds)}.")
    results = []
    for old, operand in zip(olds, operands, strict=True):
        new = hosting.as_operand(found.graph, operand, like=old)
        if old.type and new.type and types_conflict(old.type, new.type):
            raise GraphError(
                f"it gives {new.type} for {old.name!r}, which is {old.type}. "
                "To change a value's type, use replace_with."
            )
        if old.type and shape_of(new.type) is None and new.producer is not None:
            # Nothing can be inferred of an unknown operator, but it stands for the same value.
            unchecked.set_declared(new, old.type)
        results.append(new)
    return results


def _changes_nothing(found: Match, results: list[Outlet]) -> bool:
    old, new = found.outputs[0], results[0]
    is_own_input = found.root.is_op("Identity") and new is found.root.input(0)
    return results == found.outputs or (is_own_input and needs_copy(old, new) and not old.consumers)


def _apply(found: Match, patch: Patch, results: list[Outlet]) -> None:
    """Replace a match, and give the new nodes the names and notes of the old."""
    pairs = list(zip(found.outputs, results, strict=True))
    nodes = dict(patch.added)
    heirs = [(new.producer, old.producer) for old, new in pairs if not new.is_output]
    metadata = {key: text for node in found.nodes for key, text in node.metadata.items()}
    patch.replace(pairs)
    for heir, old in heirs:
        if heir in nodes and old is not None and editing.is_live(heir):
            Patch(heir).inherit(old)
    for node in filter(editing.is_live, nodes):
        if metadata:
            node.metadata = {**metadata, **node.metadata}
        # A replacement that names its nodes gives the same names at each match.
        if node.name and node.label != node.name:
            node.name = editing.free_node_name(node.graph, node.name)
        elif found.root.name and not node.name:
            node.name = editing.free_node_name(node.graph, f"{found.root.name}_{node.op_type}")
