"""The state that a graph shares with the graphs nested in it, and its undo journal."""

from __future__ import annotations

from collections import deque
from itertools import chain
from typing import TypeAlias

import attrs

from graphkit.ir.core.blocks import Guarded
from graphkit.ir.core.forward import Function, Graph, Node, Outlet
from graphkit.ir.core.journal import Journal, Journaled, undo_steps
from graphkit.ops import (
    DEFAULT_OPSET,
    ONNX_DOMAIN,
    OpSchema,
    Registry,
    known_schema,
    newest_version,
)

FunctionKey: TypeAlias = tuple[str, str, str]
"""A function's domain, name and overload."""


@attrs.define(eq=False, repr=False)
class Tree(Journaled):
    """A main graph or function body together with its subgraphs.

    `opsets`, `provisional` and `functions` are replaced through `set`, never changed in place.
    """

    root: Graph
    opsets: dict[str, int] = attrs.Factory(lambda: {ONNX_DOMAIN: DEFAULT_OPSET})
    provisional: frozenset[str] = frozenset([ONNX_DOMAIN])
    """Domains whose version is a default that a model may still replace."""
    plugins: frozenset[str] = frozenset()
    """Operators that a file had in the standard domain, and that only another runtime knows."""
    registry: Registry | None = None
    functions: dict[FunctionKey, Function] = attrs.Factory(dict)
    host: Tree | None = None
    """For a function, the tree of the graph that it was added to."""
    callers: dict[Node, None] = attrs.Factory(dict)
    """For a function, the nodes whose types were inferred from its body."""
    labels: dict[str, Node] = attrs.Factory(dict)
    failed: dict[Node, str] = attrs.Factory(dict)
    """What inference found wrong with each faulty node."""
    unresolved: dict[Outlet, None] = attrs.Factory(dict)
    """Values that were undefined or defined twice when they came in."""
    disordered: dict[Graph, None] = attrs.Factory(dict)
    """Graphs that an edit took out of dependency order."""
    building: Graph | None = None
    """The subgraph that takes new nodes while a control-flow callable runs."""
    building_before: Node | None = None
    """The node ahead of which the builder adds to that node's graph, in place of its end."""
    scope: str = ""
    """What `g.scope` puts before the names of new nodes, such as "/layer.0"."""
    is_traced: bool = False
    """Whether `trace` is running a function that was written for arrays."""
    journal: Journal = attrs.Factory(list)
    open_edits: int = 0
    """How many `edit()` blocks are open; inside one, checks wait for its end."""
    has_baseline: bool = False
    """Whether every node was inferred before the first edit; see `propagation.Baseline`."""
    is_wired_by_name: bool = False
    counter: int = 0
    """The last number given to a generated name or label."""

    def next_number(self) -> int:
        """A number for a generated name or label."""
        self.counter += 1
        return self.counter

    def family(self) -> list[Tree]:
        """This tree and those of its functions."""
        return list(dict.fromkeys([self, *(each._tree for each in self.functions.values())]))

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
        return custom or known_schema(domain, op_type, version)

    def import_domain(self, domain: str, op_type: str) -> None:
        """Give a domain a provisional version when its first node arrives."""
        if domain in self.opsets:
            return
        registry = self.find_registry()
        custom = registry.find(domain, op_type, None) if registry else None
        usual = DEFAULT_OPSET if domain == ONNX_DOMAIN else newest_version(domain) or 1
        self.set(self, "opsets", {**self.opsets, domain: custom.since_version if custom else usual})
        self.set(self, "provisional", self.provisional | {domain})


class Atomic(Guarded):
    """A block whose changes to some trees are all undone if it raises or is interrupted.

    Blocks nest. A tree that joins a journal stays in it until the outermost block ends.
    """

    __slots__ = ("_opened", "_trees", "_undo")

    def __init__(self, *trees: Tree) -> None:
        # A change inside a function can register another with the model.
        host = trees[0].host
        self._trees = trees if host is None else (*trees, host)

    def __enter__(self) -> None:
        self._opened: Journal = []
        journal, undo = self._opened, None
        for tree in self._trees:
            if tree.journal and tree.journal is not journal:
                journal = tree.journal
                undo = undo_steps(journal) if undo is None else chain(undo_steps(journal), undo)
        self._undo = undo or undo_steps(journal)
        self._guard(self._undo)
        for tree in self._trees:
            journal += setattr, tree, "journal", tree.journal
            journal += setattr, tree, "counter", tree.counter
            tree.journal = tree.journal or journal

    def _leave(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._opened.clear()
            self._on_release = None
        else:
            deque(self._undo, maxlen=0)
