"""A pattern with its condition, and the searches that use one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import attrs

from graphkit.errors import GraphError
from graphkit.ir.changes import check
from graphkit.ir.matching.callbacks import Callback, main_graph_of, parameters_of
from graphkit.ir.matching.forms import trace_forms
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.search import Search
from graphkit.ir.matching.terms import Argument, Capture, Form
from graphkit.ops import DEFAULT_OPSET

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node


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
        self._forms: dict[int, list[Form]] = {}

    def root_operators(self, graph: Graph) -> list[str]:
        """The operators at which a match in a graph can be rooted."""
        return list(dict.fromkeys(form[0].step.op_type for form in self._forms_for(graph)))

    def matches_at(self, node: Node) -> Iterator[Match]:
        """Each way in which a node computes the pattern's first output and the condition holds."""
        for form in self._forms_for(node.graph):
            if form[0].step.op_type == node.op_type:
                yield from filter(None, map(self._accept, Search(form, node)))

    def explain_miss(self, node: Node) -> str | None:
        """Why the pattern is not rooted at a node; None if it is."""
        searches = [Search(form, node) for form in self._forms_for(node.graph)]
        found = [each for search in searches for each in search]
        if any(map(self._accept, found)):
            return None
        if found:
            return f"The nodes match, but `where` refuses {dict(found[0].arguments)}."
        return max(searches, key=lambda search: search.progress).reason

    def _accept(self, found: Match) -> Match | None:
        found = attrs.evolve(found, arguments={name: found[name] for name in self.names})
        if self._where is None:
            return found
        values = {**found.arguments, "match": found, "op": found.graph.op}
        return found if self._where(values) else None

    def _forms_for(self, graph: Graph) -> list[Form]:
        opset = graph.opset or DEFAULT_OPSET
        if opset not in self._forms:
            self._forms[opset] = trace_forms(
                self._build, self._formals, main_graph_of(graph), opset
            )
        return self._forms[opset]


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
