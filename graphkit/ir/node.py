"""One call of an operator or function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, Self, TypeAlias, overload

import attrs as attrs_module

from graphkit.errors import GraphError, expect, expect_integer
from graphkit.ir.changes import edits
from graphkit.ir.core import mutations, naming, scopes
from graphkit.ir.core.annotated import Annotated, as_dict
from graphkit.ir.core.forward import Function, Graph
from graphkit.ir.core.tree import Atomic
from graphkit.ir.inference.propagation import Baseline
from graphkit.ir.outlet import Outlet
from graphkit.ops import (
    ONNX_DOMAIN,
    OpSchema,
    as_attributes,
    known_schema,
    normalize_domain,
    plain_attribute,
)

_Wiring: TypeAlias = tuple[str, str, str, list[Outlet | None], list[Outlet | None], dict[str, Any]]
"""A node's operator, domain, name, inputs, outputs and stored attributes."""


@attrs_module.define(eq=False, repr=False, init=False)
class Node(Annotated):
    """An operator applied to values.

    `Node("Mul", ["x", "w"], ["y"])` describes one for `Graph.add_node`. An input or output is a
    name or an outlet; "" or None omits it.
    """

    _op_type: str
    _domain: str
    _overload: str
    _name: str
    _label: str
    _inputs: list[Outlet | None]
    _outputs: list[Outlet | None]
    _attrs: dict[str, Any]
    """Replaced on each change, so that copies can share it."""
    _subgraphs: tuple[Graph, ...]
    _pinned_schema: OpSchema | None
    """Lets a session mix nodes from functions of different opsets in one graph."""
    _graph: Graph | None
    _previous: Node | None
    _next: Node | None
    _order: int
    _stale: bool
    _baseline: Baseline | None

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[str | Outlet | None] = (),
        outputs: Iterable[str | Outlet | None] = (),
        name: str = "",
        domain: str = ONNX_DOMAIN,
        attrs: Mapping[str, Any] | None = None,
        overload: str = "",
    ) -> None:
        naming.check_operator(op_type, name, overload)
        expect(attrs, Mapping | None, "A node's attrs map names to values")
        try:
            stored = as_attributes(None, attrs or {})
        except GraphError as error:
            raise GraphError(f"Node {name or op_type!r}: {error}") from None
        wiring = _descriptions(inputs, "inputs"), _descriptions(outputs, "outputs")
        self._fill((op_type, normalize_domain(domain), name or "", *wiring, stored))
        self._overload = overload

    @classmethod
    def _wired(cls, *fields: *_Wiring) -> Self:
        """A node over real outlets and stored attributes, ready for `mutations.insert_node`."""
        node = cls.__new__(cls)
        node._fill(fields)
        return node

    def _fill(self, fields: _Wiring) -> None:
        Annotated.__init__(self)
        self._op_type, self._domain, self._name, self._inputs, self._outputs, self._attrs = fields
        self._overload = self._label = ""
        self._graph = self._previous = self._next = None
        self._pinned_schema = self._baseline = None
        self._subgraphs = ()
        self._order = 0
        self._stale = True

    @property
    def op_type(self) -> str:
        """The operator's or function's name."""
        return self._op_type

    @op_type.setter
    def op_type(self, op_type: str) -> None:
        edits.set_operator(self, op_type, self._domain)

    @property
    def domain(self) -> str:
        """The operator's domain; "" is the standard one."""
        return self._domain

    @domain.setter
    def domain(self, domain: str) -> None:
        edits.set_operator(self, self._op_type, normalize_domain(domain))

    @property
    def overload(self) -> str:
        """Which of several functions of one name the node calls."""
        return self._overload

    @property
    def name(self) -> str:
        """The saved name, which may be empty or shared with other nodes."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        edits.rename_node(self, name)

    @property
    def label(self) -> str:
        """A unique, stable handle that equals the name where that is unique. It is never saved."""
        return self._label or self._name or self._op_type

    @property
    def scope(self) -> str:
        """The path of the module that the node came from, such as "encoder/layer.0"; "" if none."""
        return scopes.scope_of(self)

    @property
    def graph(self) -> Graph:
        """The graph that holds the node."""
        if self._graph is None:
            raise GraphError(f"Node {self.label!r} is in no graph: it was removed or never added.")
        return self._graph

    @property
    def inputs(self) -> NodeInputs:
        """The values read, None where one is omitted. Assigning to it rewires the node."""
        return NodeInputs(self)

    @inputs.setter
    def inputs(self, values: Iterable[Any]) -> None:
        edits.set_inputs(self, _listed(values, "inputs"))

    @property
    def outputs(self) -> list[Any]:
        """The outlets computed, None where one is omitted."""
        return list(self._outputs)

    @property
    def attrs(self) -> NodeAttrs:
        """The attributes that are set. Assigning to it or deleting from it edits the node."""
        return NodeAttrs(self)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The graphs among the attributes."""
        return self._subgraphs

    @property
    def captures(self) -> list[Outlet]:
        """The outer values that the subgraphs read, in order of first use."""
        return mutations.captures(self._subgraphs)

    @property
    def reads(self) -> list[Outlet]:
        """Every value that the node depends on: its inputs that are present, then its captures."""
        present = [value for value in self._inputs if value is not None]
        return present + self.captures if self._subgraphs else present

    @property
    def function(self) -> Function | None:
        """The local function that the node calls, if it is a call."""
        if self._graph is None or self._pinned_schema is not None:
            return None
        return self._graph._tree.find_function((self._domain, self._op_type, self._overload))

    @property
    def schema(self) -> OpSchema | None:
        """The operator's schema at the graph's opset; None for a call or an unknown operator."""
        if self._pinned_schema is not None or self._graph is None:
            return self._pinned_schema
        tree = self._graph._tree
        if tree.functions or tree.host or tree.registry:
            return None if self.function else tree.find_schema(self._domain, self._op_type)
        return known_schema(self._domain, self._op_type, tree.opsets.get(self._domain, 0))

    def is_op(self, *op_types: str) -> bool:
        """Whether this is one of these standard operators, and not a namesake from elsewhere."""
        return (
            self._op_type in op_types and (schema := self.schema) is not None and schema.is_standard
        )

    def input(self, index: int) -> Outlet | None:
        """An input, or None if it is omitted or past the end."""
        if type(index) is not int:
            index = expect_integer(index, "An input's position is an integer")
        return self._inputs[index] if -len(self._inputs) <= index < len(self._inputs) else None

    def bypass(self, input: int = 0) -> None:
        """Remove the node, and give the readers of its first output one of its inputs instead."""
        edits.bypass(self, input)

    def remove(self) -> None:
        """Remove the node. Nothing may still read its outputs."""
        with Atomic(self.graph._tree):
            edits.remove(self)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join("" if value is None else value._name for value in values)
            for values in (self._inputs, self._outputs)
        )
        operator = f"{self._domain}.{self._op_type}" if self._domain else self._op_type
        return f"Node({self.label!r}: {outputs} = {operator}({inputs}))"


def _listed(values: Iterable[Any], role: str) -> list[Any]:
    if isinstance(values, str | Outlet) or not isinstance(values, Iterable):
        raise GraphError(f"A node's {role} are a list of names or outlets, not {values!r}.")
    return list(values)


def _descriptions(values: Iterable[str | Outlet | None], role: str) -> list[Outlet | None]:
    described: list[Outlet | None] = []
    for value in _listed(values, role):
        if isinstance(value, str):
            value = Outlet(value) if value else None
        elif value is not None and not isinstance(value, Outlet):
            raise GraphError(f"A node's {role} are names or outlets, not {type(value).__name__}.")
        described.append(value)
    return described


class NoSuchInputError(GraphError, IndexError):
    """A node has no input at some position."""


class NodeInputs(MutableSequence[Any]):
    """A node's inputs: outlets, or None where one is omitted. Changing it edits the node."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __len__(self) -> int:
        return len(self._node._inputs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._node._inputs)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._node._inputs[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        values = list(self)
        values[self._place(index)] = _listed(value, "inputs") if type(index) is slice else value
        self._node.inputs = values

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[self._place(index)]
        self._node.inputs = values

    def insert(self, index: int, value: Any) -> None:
        index = expect_integer(index, "An input's position is an integer")
        self[index:index] = [value]

    # Each of these is one edit, where the base class would make one for each input.

    def extend(self, values: Iterable[Any]) -> None:
        self[len(self) :] = values

    def reverse(self) -> None:
        self._node.inputs = self[::-1]

    def clear(self) -> None:
        self._node.inputs = []

    def _place(self, index: Any) -> Any:
        if isinstance(index, slice):
            return index
        if not -len(self) <= expect_integer(index, "An input's position is an integer") < len(self):
            raise NoSuchInputError(
                f"Node {self._node.label!r} has no input {index}; append adds one."
            )
        return index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self._node._inputs)


class NodeAttrs(MutableMapping[str, Any]):
    """A node's attributes, with tensors as read-only arrays. Changing it edits the node."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def stored(self) -> Mapping[str, Any]:
        """The attributes with tensors left as `Tensor`, which reads and copies nothing."""
        return self._node._attrs

    def with_defaults(self) -> dict[str, Any]:
        """The attributes, with the operator's defaults for those that are not set."""
        schema = self._node.schema
        return schema.with_defaults(self._node._attrs) if schema else dict(self)

    def __len__(self) -> int:
        return len(self._node._attrs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._node._attrs)

    def __getitem__(self, name: str) -> Any:
        return plain_attribute(self._node._attrs[name])

    def __contains__(self, name: object) -> bool:
        return name in self._node._attrs

    def __setitem__(self, name: str, value: Any) -> None:
        expect(name, str, "An attribute's name is a string")
        edits.set_attributes(self._node, {name: value})

    def clear(self) -> None:
        edits.set_attributes(self._node, dict.fromkeys(self))

    def __delitem__(self, name: str) -> None:
        if name not in self._node._attrs:
            raise KeyError(name)
        edits.set_attributes(self._node, {name: None})

    def update(self, *others: Any, **changes: Any) -> None:
        """Set several attributes in one edit."""
        edits.set_attributes(self._node, as_dict("Attributes", others, changes))

    def __repr__(self) -> str:
        return repr(self._node._attrs)
