"""A graph: its interface, its nodes, and the ways to build, search and edit it."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import attrs
import numpy as np

from graphkit.errors import GraphError, expect, suggest
from graphkit.ir import matching
from graphkit.ir.building import clone, control_flow, wiring
from graphkit.ir.building.builder import OpBuilder
from graphkit.ir.changes import edits, imports
from graphkit.ir.changes.transaction import transaction
from graphkit.ir.core import mutations, naming, scopes
from graphkit.ir.core.annotated import Annotated, Recorded
from graphkit.ir.core.node_list import NodeList
from graphkit.ir.core.tree import Atomic, Tree
from graphkit.ir.fluent import constructors, literals
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet, OutletList, describe_interface
from graphkit.ops import ONNX_DOMAIN, UNKNOWN, Body, Opset, OpsetLike, Registry, opset_versions
from graphkit.types import Dim, DTypeLike, TypeLike, as_dtype


@attrs.define(eq=False, repr=False, init=False)
class Graph(Annotated, Body):
    """Nodes over typed values, built fluently or wired by name.

    `opset` is a version of the standard domain, or a list of `Opset`. Left out, it is the model's,
    or 22 from the first fluent call on.
    """

    _name: str
    _tree: Tree
    _op: OpBuilder
    _nodes: NodeList
    _inputs: list[Outlet]
    _outputs: list[Outlet]
    _output_places: dict[Outlet, list[int]] | None
    """Where each output is listed; made when first needed."""
    _initializers: dict[Outlet, int]
    """Each with its rank in their order, which a rollback would not keep in the dict's."""
    _names: dict[str, Outlet]
    _duplicates: list[Outlet]
    """Values whose name another already has, which only a broken model holds."""
    _nested_names: dict[str, int]
    _parent: Graph | None
    _owner: Node | None
    _is_attached: bool
    """False for a subgraph whose node was removed."""

    name = Recorded(str)

    def __init__(
        self, name: str = "", opset: OpsetLike | None = None, registry: Registry | None = None
    ) -> None:
        expect(name, str, "A graph's name is a string")
        Annotated.__init__(self)
        self._name = name
        self._tree = Tree(self)
        self._op = OpBuilder(self)
        self._nodes = NodeList()
        self._inputs, self._outputs, self._duplicates = [], [], []
        self._initializers, self._names, self._nested_names = {}, {}, {}
        self._parent = self._owner = self._output_places = None
        self._is_attached = True
        if registry is not None:
            imports.set_registry(self._tree, registry)
        if opset is not None:
            imports.require_opsets(self._tree, opset_versions(opset))

    # Contents

    @property
    def nodes(self) -> NodeList:
        """The nodes in order, without those of subgraphs. It may be edited while iterated."""
        return self._nodes

    @property
    def inputs(self) -> OutletList:
        """The inputs, overridable initializers among them."""
        return OutletList(self._inputs)

    @property
    def outputs(self) -> OutletList:
        """The outputs."""
        return OutletList(self._outputs)

    @property
    def initializers(self) -> OutletList:
        """The values with stored contents, overridable or not."""
        return OutletList(sorted(self._initializers, key=self._initializers.__getitem__))

    @property
    def opset(self) -> int:
        """The version of the standard domain; 0 if the model imports none."""
        return self._tree.opsets.get(ONNX_DOMAIN, 0)

    @property
    def opsets(self) -> list[Opset]:
        """The version of each domain in use."""
        return [Opset(domain, version) for domain, version in self._tree.opsets.items()]

    @property
    def parent(self) -> Graph | None:
        """The graph around a subgraph."""
        return self._parent

    @property
    def owner(self) -> Node | None:
        """The node that holds a subgraph."""
        return self._owner

    def all_graphs(self) -> Iterator[Graph]:
        """This graph and every subgraph inside it, outer ones first."""
        return mutations.nested_graphs(self)

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this graph and of every subgraph inside it."""
        return (node for graph in self.all_graphs() for node in graph._nodes)

    # Lookup

    def __getitem__(self, name: str) -> Outlet:
        """The value of that name, here or in a graph around this one."""
        expect(name, str, "A value is looked up by its name")
        value = naming.lookup(self, name)
        if value is None:
            raise GraphError(f"The graph has no value named {name!r}.{suggest(name, self._names)}")
        return value

    def __contains__(self, name: object) -> bool:
        """Whether a value has that name."""
        return isinstance(name, str) and naming.lookup(self, name) is not None

    __iter__ = None

    def node(self, label: str) -> Node:
        """The node with that label, which is its name where that is unique."""
        expect(label, str, "A node is looked up by its label")
        labels = self._tree.labels
        if label not in labels:
            raise GraphError(f"The graph has no node labelled {label!r}.{suggest(label, labels)}")
        return labels[label]

    def find(
        self,
        op: str | Collection[str] | None = None,
        name: str | None = None,
        *,
        domain: str | None = None,
        subgraphs: bool = False,
        scope: str | None = None,
    ) -> list[Node]:
        """The nodes of some operators, in a scope, whose names fit a pattern like "/fc/*"."""
        if not isinstance(op, Collection | None) or not isinstance(name, str | None):
            raise GraphError(f"find takes operator names and a name pattern, not {op!r}, {name!r}.")
        expect(domain, str | None, "A domain is a string")
        op_types = [op] if isinstance(op, str) else op
        for op_type in () if op_types is None else op_types:
            expect(op_type, str, "An operator's name is a string")
        nodes = self.all_nodes() if subgraphs else self._nodes
        return [
            node
            for node in (nodes if scope is None else scopes.in_scope(nodes, scope))
            if (op_types is None or node._op_type in op_types)
            and (domain is None or node._domain == domain)
            and (name is None or name == node._name or fnmatch.fnmatchcase(node._name, name))
        ]

    def match(
        self, pattern: Callable[..., Any], where: Callable[..., Any] | None = None
    ) -> list[matching.Match]:
        """The places that compute what `pattern`, which is builder code, does."""
        return matching.match(self, pattern, where)

    def explain_miss(
        self, pattern: Callable[..., Any], node: Node, where: Callable[..., Any] | None = None
    ) -> str | None:
        """Why a pattern does not end at a node, or None if it does."""
        return matching.explain_miss(self, pattern, node, where)

    # The fluent builder

    @property
    def op(self) -> OpBuilder:
        """Adds any operator: `g.op.Relu(x)`, or `g.op("Foo", x, domain="my.ops")`."""
        return self._op

    def scope(self, name: str) -> AbstractContextManager[None]:
        """A block whose new nodes are named under a scope, as "/layer.0/MatMul". Blocks nest."""
        return scopes.building_in(self._tree, name)

    def input(
        self, name: str, type: TypeLike | None = None, shape: Iterable[Dim] | None = None
    ) -> Outlet:
        """Add an input, typed as "float[N,3]" or as a dtype and a shape."""
        with Atomic(self._tree):
            value = self._define(Outlet(name, type, shape))
            mutations.splice_inputs(self, len(self._inputs), len(self._inputs), [value])
        return value

    def initializer(self, name: str, data: Any, overridable: bool = False) -> Outlet:
        """Add a named constant from a copy of an array. An overridable one is an optional input."""
        naming.check_name(name)
        tensor = literals.as_tensor(data)
        with Atomic(self._tree):
            if not self._accepts_initializers:
                if overridable:
                    raise GraphError(f"A function cannot have a default for its input {name!r}.")
                value = self._define(Outlet(name))
                self.add_node(Node("Constant", [], [value], attrs={"value": tensor}))
                return value
            known = self._names.get(name)
            # By name, an input may be declared before its default.
            if known is not None and known._is_input and known._tensor is None:
                value = known
            else:
                value = self._define(Outlet(name))
            mutations.set_initializer(value, tensor)
            if overridable and not value._is_input:
                mutations.set_declared(value, value._declared or tensor.type)
                mutations.splice_inputs(self, len(self._inputs), len(self._inputs), [value])
        return value

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Outlet:
        """Add an unnamed constant. Python floats are float32 and ints int64 unless `dtype` says."""
        if dtype is not None and hasattr(data, "astype"):
            data = data.astype(as_dtype(dtype))
        tensor = literals.as_tensor(data, None if dtype is None else as_dtype(dtype))
        with Atomic(self._tree):
            return self._op._target()._constant(tensor)

    def arange(
        self, start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None
    ) -> Outlet:
        """numpy's `arange`, of numbers, scalar outlets or dimensions of the inputs such as "S"."""
        with Atomic(self._tree):
            wanted = None if dtype is None else as_dtype(dtype)
            return constructors.arange(self, start, stop, step, wanted)

    def full(self, shape: Any, value: Any, dtype: DTypeLike | None = None) -> Outlet:
        """A tensor filled with `value`. A size is a number, an outlet or an input's dimension."""
        with Atomic(self._tree):
            return constructors.full(self, shape, value, None if dtype is None else as_dtype(dtype))

    def zeros(self, shape: Any, dtype: DTypeLike = "float") -> Outlet:
        """`full` of zeros."""
        return self.full(shape, np.zeros(()), dtype)

    def ones(self, shape: Any, dtype: DTypeLike = "float") -> Outlet:
        """`full` of ones."""
        return self.full(shape, np.ones(()), dtype)

    def output(self, value: Any, name: str | None = None, type: TypeLike | None = None) -> Outlet:
        """Add an output, renamed if `name` is given. `type` states what cannot be inferred."""
        expect(name, str | None, "An output's name is a string")
        with Atomic(self._tree):
            outlet = (
                wiring.output(self, value) if isinstance(value, str) else self._op._operand(value)
            )
            renamed = name is not None and name != outlet._name
            keeps_name = outlet._producer is None or outlet._output_of
            if wiring.needs_identity(self, outlet) or (renamed and keeps_name):
                outlet = self._op._emit("Identity", [outlet])
            if name is not None:
                outlet.rename(name)
            if type is not None:
                outlet.declared_type = type
            if self not in outlet._output_of:
                mutations.splice_outputs(self, len(self._outputs), len(self._outputs), [outlet])
        return outlet

    def if_(
        self, cond: Any, then: Callable[[], Any], otherwise: Callable[[], Any], *, name: str = ""
    ) -> Any:
        """The results of `then()` if `cond` holds and of `otherwise()` if not; bare if one."""
        return control_flow.build_if(self._op._target()._graph, cond, then, otherwise, name)

    def loop(
        self,
        body: Callable[..., Any],
        state: Sequence[Any] = (),
        trips: Any = None,
        cond: Any = None,
        *,
        name: str = "",
    ) -> Any:
        """Repeat `body(i, cond, *state) -> (cond, *state, *scanned)`, at most `trips` times.

        Returns the final state and then each scanned value stacked over the iterations.
        """
        return control_flow.build_loop(self._op._target()._graph, body, state, trips, cond, name)

    def scan(
        self,
        body: Callable[..., Any],
        state: Sequence[Any] = (),
        inputs: Sequence[Any] = (),
        *,
        name: str = "",
    ) -> Any:
        """Run `body(*state, *slices) -> (*state, *scanned)` along the first axis of `inputs`."""
        return control_flow.build_scan(self._op._target()._graph, body, state, inputs, name)

    # Wiring by name

    def add_node(self, node: Node) -> Self:
        """Add a node whose names may refer forward. It is checked by `model.check()`."""
        if not isinstance(node, Node):
            raise GraphError(f"add_node takes a gk.Node, not {type(node).__name__}.")
        wiring.add_node(self, node)
        return self

    def add_initializer(self, name: str, data: Any, overridable: bool = False) -> Self:
        """Like `initializer`, but returns the graph."""
        self.initializer(name, data, overridable)
        return self

    def set_inputs(self, inputs: Iterable[Outlet | str]) -> Self:
        """Replace the inputs, by outlet or name. An initializer left out becomes a constant."""
        wiring.set_inputs(self, inputs)
        return self

    def set_outputs(self, outputs: Iterable[Outlet | str]) -> Self:
        """Replace the outputs, with outlets or names."""
        wiring.set_outputs(self, outputs)
        return self

    def infer_io(self) -> Self:
        """Make the names that nothing produces inputs, and unread values outputs."""
        with Atomic(self._tree):
            wiring.infer_io(self)
        return self

    # Editing

    def remove(self, *items: Node | Outlet) -> Self:
        """Remove nodes, inputs and initializers that nothing else reads."""
        for item in items:
            expect(item, Node | Outlet, "remove takes nodes and outlets")
        nodes = sorted((item for item in items if isinstance(item, Node)), key=mutations.position)
        with Atomic(self._tree):
            for item in dict.fromkeys([*nodes[::-1], *items]):
                if item.graph._tree is not self._tree:
                    raise GraphError(f"{item!r} belongs to another graph.")
                if isinstance(item, Node):
                    edits.remove(item)
                else:
                    edits.remove_value(item)
        return self

    def edit(self) -> AbstractContextManager[None]:
        """A block of edits that is checked as a whole on exit; any exception undoes it all."""
        return transaction(self)

    def copy(self) -> Self:
        """An independent graph with the same names and labels. It shares the read-only weights."""
        twin = self._copy_body()
        functions = {key: f._copy_body() for key, f in self._tree.functions.items()}
        twin._tree.functions = functions
        for function in functions.values():
            function._tree.host = twin._tree
            function._tree.functions = {}
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    # For the rest of the IR

    def _copy_body(self) -> Self:
        return clone.copy_tree(self, self._blank())

    def _drop_weights(self) -> None:
        """Let go of every tensor, in a main graph that nothing will use again."""
        for tree in self._tree.family():
            for node in tree.labels.values():
                node._attrs, node._extras = {}, None
            for graph in tree.root.all_graphs():
                graph._extras = None
                for value in (*graph._names.values(), *graph._duplicates):
                    value._tensor = value._extras = None
                    value._fact = value._inferred = UNKNOWN

    def _blank(self) -> Self:
        return type(self)(self._name)

    def _new_subgraph(self, name: str) -> Graph:
        """An empty graph that sees this one's values, for a node of this one to hold."""
        if sum(1 for _ in naming.enclosing(self)) > naming.MAX_GRAPH_DEPTH:
            raise GraphError(f"Subgraphs nest more than {naming.MAX_GRAPH_DEPTH} deep.")
        subgraph = Graph(name)
        subgraph._tree, subgraph._parent = self._tree, self
        return subgraph

    def _define(self, value: Outlet) -> Outlet:
        awaited = self._names.get(value._name)
        if awaited is None or awaited.is_defined:
            naming.check_free(self, value._name)
        return wiring.define(self, value)

    @property
    def _accepts_initializers(self) -> bool:
        return True

    def _attribute_names(self) -> Collection[str]:
        return ()

    def _find_tree(self) -> Tree:
        return self._tree

    def __repr__(self) -> str:
        interface = describe_interface(self._inputs, self._outputs)
        return f"{type(self).__name__}({self._name!r}: {interface}, {len(self._nodes)} nodes)"
