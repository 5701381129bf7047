"""The state that a graph shares with the graphs nested in it, and its undo journal."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from graphkit.ops import (
    DEFAULT_OPSET,
    ONNX_DOMAIN,
    OpSchema,
    Registry,
    newest_version,
    standard_schema,
)

if TYPE_CHECKING:
    from graphkit.ir.function import Function
    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node
    from graphkit.ir.outlet import Outlet

FunctionKey: TypeAlias = tuple[str, str, str]
"""A function's domain, name and overload."""
Undo: TypeAlias = tuple[Callable[..., object], tuple[Any, ...]]


@attrs.define(eq=False, repr=False)
class Tree:
    """A main graph or function body together with its subgraphs.

    `opsets`, `provisional` and `functions` are replaced through `set`, never changed in place.
    """

    root: Graph
    opsets: dict[str, int] = attrs.Factory(lambda: {ONNX_DOMAIN: DEFAULT_OPSET})
    provisional: frozenset[str] = frozenset([ONNX_DOMAIN])
    """Domains whose version is a default that a model may still replace."""
    registry: Registry | None = None
    functions: dict[FunctionKey, Function] = attrs.Factory(dict)
    host: Tree | None = None
    """For a function, the tree of the graph that it was added to."""
    callers: dict[Node, None] = attrs.Factory(dict)
    """For a function, the nodes whose types were inferred from its body."""
    labels: dict[str, Node] = attrs.Factory(dict)
    failed: dict[Node, str] = attrs.Factory(dict)
    doubtful: dict[Outlet, None] = attrs.Factory(dict)
    """Values that were undefined or defined twice when they came in."""
    building: Graph | None = None
    """The subgraph that takes new nodes while a control-flow callable runs."""
    journal: list[Undo] | None = None
    deferring: int = 0
    """How many `edit()` blocks are open; inside one, checks wait for its end."""
    has_baseline: bool = False
    is_wired_by_name: bool = False
    counter: int = 0

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        """Note how to undo a change, if anything could still be rolled back."""
        if self.journal is not None:
            self.journal.append((undo, arguments))

    def set(self, target: object, field: str, value: object) -> None:
        """Assign a field so that a rollback restores it."""
        self.record(setattr, target, field, getattr(target, field))
        setattr(target, field, value)

    def next_number(self) -> int:
        """A number for a generated name or label."""
        self.counter += 1
        return self.counter

    def find_function(self, key: FunctionKey) -> Function | None:
        """The local function that a node would call."""
        found = self.functions.get(key)
        return found if found or self.host is None else self.host.functions.get(key)

    def find_registry(self) -> Registry | None:
        """The registry of this tree, or for a function that of its model."""
        return self.registry or (self.host.registry if self.host else None)

    def find_schema(self, domain: str, op_type: str) -> OpSchema | None:
        """An operator's schema from the registry, or else from ONNX."""
        version = self.opsets.get(domain)
        if version is None:
            return None
        registry = self.find_registry()
        custom = registry.find(domain, op_type, version) if registry else None
        return custom or standard_schema(domain, op_type, version)

    def import_domain(self, domain: str, op_type: str) -> None:
        """Give a domain a provisional version when its first node arrives."""
        if domain in self.opsets:
            return
        registry = self.find_registry()
        custom = registry.find(domain, op_type, None) if registry else None
        usual = DEFAULT_OPSET if domain == ONNX_DOMAIN else newest_version(domain) or 1
        self.set(self, "opsets", {**self.opsets, domain: custom.since_version if custom else usual})
        self.set(self, "provisional", self.provisional | {domain})


class Atomic:
    """A block whose changes to some trees are all undone if it raises. Blocks nest."""

    __slots__ = ("_before", "_counters", "_journal", "_mark", "_trees")

    def __init__(self, *trees: Tree) -> None:
        # A change inside a function can register another with the model.
        host = trees[0].host
        self._trees = trees if host is None else (*trees, host)

    def __enter__(self) -> None:
        self._before = [tree.journal for tree in self._trees]
        self._counters = [tree.counter for tree in self._trees]
        self._journal: list[Undo] = next((open_ for open_ in self._before if open_ is not None), [])
        self._mark = len(self._journal)
        for tree in self._trees:
            tree.journal = self._journal

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None:
            self._roll_back()
        for tree, journal in zip(self._trees, self._before, strict=True):
            tree.journal = journal

    def _roll_back(self) -> None:
        journal = self._journal
        for undo, arguments in reversed(journal[self._mark :]):
            undo(*arguments)
        # Undoing goes through the same primitives, so drop their entries along with ours.
        del journal[self._mark :]
        for tree, counter in zip(self._trees, self._counters, strict=True):
            tree.counter = counter
