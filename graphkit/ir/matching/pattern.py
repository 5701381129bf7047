"""A pattern with its condition, and the searches that use one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir.changes import check
from graphkit.ir.core.forward import Graph
from graphkit.ir.matching.callbacks import Callback, parameters_of
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.operands import Facts, stated
from graphkit.ir.matching.search import Search, resembles
from graphkit.ir.matching.spellings import Speller
from graphkit.ir.matching.terms import Argument, Capture, Either, Spelling
from graphkit.ir.matching.tracing import trace
from graphkit.ir.node import Node
from graphkit.ops import DEFAULT_OPSET


class Pattern:
    """Builder code to look for, and a condition on what its arguments match.

    Positional arguments match any value, and one that defaults to None also an omitted input.
    Keyword-only arguments capture attributes and constants as Python values. An argument named
    `op` is the builder.
    """

    def __init__(self, build: Callable[..., Any], where: Callable[..., Any] | None = None) -> None:
        formals = map(_formal, parameters_of(build, "pattern"))
        self._formals = [formal for formal in formals if formal is not None]
        self.names = [formal.name for formal in self._formals]
        self._build = Callback(build, "pattern", self.names)
        self._where = None if where is None else Callback(where, "`where`", self.names)
        self._traced: dict[int, list[Spelling]] = {}

    def root_operators(self, graph: Graph) -> list[str]:
        """The operators at which a match in a graph can be rooted."""
        return list(Either(first for first, *_ in self.spellings(graph)).operators)

    def matches_at(self, node: Node, facts: Facts = stated) -> Iterator[Match]:
        """Each way in which a node computes the pattern's first output and the condition holds."""
        for spelling in self.spellings(node.graph):
            if resembles(spelling[0], node):
                yield from filter(self._accepts, Search(spelling, node, self.names, facts))

    def explain_miss(self, node: Node) -> str | None:
        """Why the pattern is not rooted at a node; None if it is."""
        if node.op_type not in (roots := self.root_operators(node.graph)):
            wanted = " or ".join(roots)
            return f"Node {node.label!r} is {node.op_type}, where the pattern has {wanted}."
        searches = [
            Search(spelling, node, self.names, stated, explains=True)
            for spelling in self.spellings(node.graph)
        ]
        found = [each for search in searches for each in search]
        if any(map(self._accepts, found)):
            return None
        if found:
            return f"The nodes match, but `where` refuses {dict(found[0].arguments)}."
        return max(searches, key=lambda search: search.progress).reason

    def _accepts(self, found: Match) -> bool:
        if self._where is None:
            return True
        return bool(self._where({**found.arguments, "match": found, "op": found.graph.op}))

    def spellings(self, graph: Graph) -> list[Spelling]:
        """The ways in which a graph may have the pattern."""
        opset = graph.opset or DEFAULT_OPSET
        if opset not in self._traced:
            speller = Speller(self._build, self._formals, _main_graph(graph))
            self._traced[opset] = speller.spellings(opset)
        return self._traced[opset]


class Formula(Pattern):
    """A pattern of standard operators that the builder spells alike for every opset and type.

    It is traced once, apart from any model, so one object serves all graphs and threads.
    """

    def spellings(self, graph: Graph) -> list[Spelling]:
        """Its one spelling."""
        if not self._traced:
            apart = type(_main_graph(graph)._new_subgraph(""))("formula")
            self._traced[DEFAULT_OPSET] = [trace(self._build, self._formals, apart, DEFAULT_OPSET)]
        return self._traced[DEFAULT_OPSET]


def match(
    graph: Graph, pattern: Callable[..., Any], where: Callable[..., Any] | None = None
) -> list[Match]:
    """Every place in a graph or its subgraphs where a pattern is found. Matches may overlap."""
    wanted = Pattern(pattern, where)
    check.resolve(graph._tree.root)
    roots = wanted.root_operators(graph)
    found: dict[frozenset[object], Match] = {}
    for node in graph.find(roots, subgraphs=True):
        if (first := next(wanted.matches_at(node), None)) is not None:
            found.setdefault(frozenset(first.outputs), first)
    return list(found.values())


def explain_miss(
    graph: Graph,
    pattern: Callable[..., Any],
    node: Node | str,
    where: Callable[..., Any] | None = None,
) -> str | None:
    """Why a pattern's first output is not found at a node, or a node's label; None if it is."""
    root = graph.node(node) if isinstance(node, str) else node
    if not hasattr(root, "op_type"):
        raise GraphError(f"Expected a node or the label of one, not {node!r}.")
    check.resolve(root.graph._tree.root)
    return Pattern(pattern, where).explain_miss(root)


def _main_graph(graph: Graph) -> Graph:
    return (graph._tree.host or graph._tree).root


def _formal(parameter: Parameter) -> Argument | Capture | None:
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise GraphError(f"A pattern names each of its arguments, so it cannot take {parameter}.")
    if name == "match":
        raise GraphError("A pattern's argument cannot be named `match`, which means the Match.")
    if name == "op" or not (parameter.default is None or parameter.default is parameter.empty):
        return None
    if parameter.kind == parameter.KEYWORD_ONLY:
        return Capture(name)
    return Argument(name, optional=parameter.default is None)
