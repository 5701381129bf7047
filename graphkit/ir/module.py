"""A main graph with its opsets, functions and metadata: what a file holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Self

import attrs

from graphkit.errors import GraphError, expect, expect_integer
from graphkit.ir.changes import check, imports
from graphkit.ir.core.annotated import Annotated, Recorded
from graphkit.ir.core.tree import Atomic
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.node import Node
from graphkit.ops import Opset, OpsetLike, Registry, opset_versions

_HEADER = ("_producer_name", "_producer_version", "_domain", "_model_version", "_ir_version")


@attrs.define(eq=False, repr=False, init=False)
class Module(Annotated):
    """A model as data. `gk.Model` adds the verbs."""

    # A graph is full of cycles, since a node or outlet that is kept has to keep all of it. So its
    # weights would wait for the cycle collector. But until a loaded model hands out its graph or
    # a function, nothing else can hold any part of them, and it lets the weights go with itself.
    _is_sole_holder: bool
    _lender: Module | None
    """For the result of `_borrowed`, the model that it stands for."""
    _graph: Graph
    _producer_name: str
    _producer_version: str
    _domain: str
    _model_version: int
    _ir_version: int | None
    """What a file or the user stated; None lets saving choose."""

    producer_name = Recorded(str)
    producer_version = Recorded(str)
    domain = Recorded(str)
    model_version = Recorded(int)

    def __init__(
        self,
        graph: Graph | None = None,
        opsets: OpsetLike | None = None,
        *,
        functions: Iterable[Function] = (),
        producer_name: str = "graphkit",
        producer_version: str = "",
        domain: str = "",
        model_version: int = 0,
        doc: str = "",
        metadata: Mapping[str, str] | None = None,
        ir_version: int | None = None,
    ) -> None:
        Annotated.__init__(self)
        self._graph, self._is_sole_holder, self._lender = Graph(), False, None
        self._producer_name = self._producer_version = self._domain = ""
        self._model_version, self._ir_version = 0, None
        texts = {"producer_name": producer_name, "producer_version": producer_version}
        for field, given in {**texts, "domain": domain, "doc": doc, "metadata": metadata}.items():
            if given is not None:
                setattr(self, field, given)
        if model_version is not None:
            self.model_version = expect_integer(model_version, "model_version is a 64-bit integer")
        self._state_ir_version(ir_version)
        expect(functions, Iterable, "functions= takes a list of gk.Function")
        if opsets is not None:
            imports.set_opsets(self._graph._tree, opset_versions(opsets))
        with Atomic((graph if isinstance(graph, Graph) else self._graph)._tree):
            if graph is not None:
                self.add_graph(graph)
            for function in functions:
                self.add_function(function)

    @property
    def graph(self) -> Graph:
        """The main graph."""
        self._is_sole_holder = False
        return self._graph

    @property
    def opset(self) -> int:
        """The version of the standard domain; 0 if the model imports none."""
        return self._graph.opset

    @property
    def opsets(self) -> list[Opset]:
        """The version of each domain in use."""
        return self._graph.opsets

    @property
    def functions(self) -> list[Function]:
        """The local functions."""
        return list(self.graph._tree.functions.values())

    @property
    def registry(self) -> Registry | None:
        """The user's own operators."""
        return self._graph._tree.registry

    def all_graphs(self) -> Iterator[Graph]:
        """The main graph, the functions, and every subgraph inside them."""
        return (graph for root in (self.graph, *self.functions) for graph in root.all_graphs())

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of `all_graphs`."""
        return (node for graph in self.all_graphs() for node in graph.nodes)

    def add_graph(self, graph: Graph) -> Self:
        """Set the main graph. It takes the model's opsets, which must agree with any of its own."""
        if not isinstance(graph, Graph) or isinstance(graph, Function) or graph._parent is not None:
            raise GraphError(f"A model's main graph is a top-level gk.Graph, not {graph!r}.")
        if graph is self._graph:
            return self
        if self._graph._names or self._graph._nodes:
            raise GraphError("The model already has a main graph. To join two, use gk.compose.")
        old, new = self.graph._tree, graph._tree
        with Atomic(old, new):
            if not old.opsets:
                imports.set_opsets(
                    new, {d: v for d, v in new.opsets.items() if d not in new.provisional}
                )
            imports.absorb(new, old)
            self._assign("_graph", graph)
        return self

    def add_function(self, function: Function) -> Self:
        """Register a local function, and those that it calls."""
        if not isinstance(function, Function):
            raise GraphError(f"add_function takes a gk.Function, not {type(function).__name__}.")
        imports.add_function(self.graph._tree, function)
        return self

    def add_opset(self, opset: Opset) -> Self:
        """Import a domain at a version."""
        with Atomic(self._graph._tree):
            imports.require_opsets(self._graph._tree, opset_versions(opset))
        return self

    def edit(self) -> AbstractContextManager[None]:
        """A block of edits that is checked as a whole on exit; any exception undoes it all."""
        return self.graph.edit()

    def check(self, strict: bool = False) -> Self:
        """Resolve names, sort the nodes, and raise GraphError for the first fault.

        A declared shape that conflicts with the inferred one warns, or raises if `strict`.
        """
        if not self._graph._tree.opsets:
            raise GraphError(
                "The model imports no opset, so its operators have no meaning. "
                "Add one with add_opset."
            )
        functions = self._graph._tree.functions
        for key, function in functions.items():
            if key != function.key:
                fault = "is defined twice" if function.key in functions else "was renamed"
                raise GraphError(f"Function {function.name!r} {fault}.")
        for root in (*functions.values(), self._graph):
            try:
                check.check_graph(root, strict)
            except GraphError as error:
                if root is self._graph:
                    raise
                raise GraphError(f"In function {root.name!r}: {error}") from None
        return self

    def copy(self) -> Self:
        """An independent model with the same names and labels. It shares the read-only weights."""
        return type(self)._around(self._graph.copy(), self, self._is_sole_holder)

    @classmethod
    def _around(cls, graph: Graph, like: Module, is_sole_holder: bool = False) -> Self:
        """A model of this class over `graph` as it is, with the header of `like`."""
        module = cls.__new__(cls)
        module._graph, module._is_sole_holder, module._lender = graph, is_sole_holder, None
        module._annotate_like(like)
        for field in _HEADER:
            setattr(module, field, getattr(like, field))
        return module

    def _state_ir_version(self, version: int | None) -> None:
        if version is not None:
            version = expect_integer(version, "An IR version is an integer")
        self._assign("_ir_version", version)

    def _borrowed(self) -> Self:
        """This model, for work that neither keeps a part of it nor shows one to the user's code."""
        if not self._is_sole_holder:
            return self
        stand_in = self._around(self._graph, self)
        stand_in._lender = self
        return stand_in

    def _assign(self, field: str, value: object) -> None:
        Annotated._assign(self, field, value)
        if self._lender is not None:
            self._lender._assign(field, value)

    def __del__(self) -> None:
        if getattr(self, "_is_sole_holder", False):
            self._graph._drop_weights()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(opset {self.opset}, {self._graph!r})"
