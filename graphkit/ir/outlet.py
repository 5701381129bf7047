"""A typed value with one producer and a list of consumers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn, Self, SupportsIndex, TypeAlias, overload

import attrs

from graphkit.errors import GraphError, suggest
from graphkit.ir.changes import edits
from graphkit.ir.core import mutations
from graphkit.ir.core.annotated import Annotated
from graphkit.ir.core.forward import Graph, Node
from graphkit.ir.fluent import FluentOutlet
from graphkit.ir.inference import propagation
from graphkit.ops import UNKNOWN, Fact
from graphkit.types import (
    Array,
    Dim,
    DType,
    Shape,
    SparseTensor,
    Tensor,
    TypeLike,
    ValueType,
    as_type,
)

Use: TypeAlias = tuple["Node", int]
"""A node, and the position of one of its inputs."""


@attrs.define(eq=False, repr=False, init=False)
class Outlet(FluentOutlet, Annotated):
    """A value in a graph: an input, an initializer or a node's output. It compares by identity.

    `Outlet("x", "float[N,3]")` or `Outlet("x", np.float32, ["N", 3])` describes a value for
    wiring by name; the builder makes all others.
    """

    _name: str
    _graph: Graph | None
    _producer: Node | None
    _sole_reader: Node | None
    _sole_index: int
    _several_uses: dict[Use, None] | None
    """Made at the second use. Most values have one, and a table would double their size."""
    _output_of: tuple[Graph, ...]
    _is_input: bool
    _tensor: Tensor | SparseTensor | None
    _declared: ValueType | None
    _inferred: Fact
    _fact: Fact
    """`_inferred`, with its gaps filled from `_declared`."""

    def __init__(
        self, name: str, type: TypeLike | None = None, shape: Iterable[Dim] | None = None
    ) -> None:
        Annotated.__init__(self)
        if not isinstance(name, str):
            raise GraphError(f"A value's name is a non-empty string, not {name!r}.")
        self._name = name
        self._graph = self._producer = self._tensor = self._declared = None
        self._sole_reader = self._several_uses = None
        self._sole_index = 0
        self._output_of = ()
        self._is_input = False
        self._inferred = self._fact = UNKNOWN
        if type is not None:
            self._declared = as_type(type, shape)
            self._fact = Fact(self._declared)
        elif shape is not None:
            raise GraphError(f"Value {name!r} has a shape but no dtype.")

    @property
    def name(self) -> str:
        """The name under which the value is saved, fed and fetched."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.rename(name)

    @property
    def graph(self) -> Graph:
        """The graph that defines the value."""
        if self._graph is None:
            raise GraphError(f"Value {self._name!r} is in no graph: it was removed or never added.")
        return self._graph

    @property
    def producer(self) -> Node | None:
        """The node that computes the value; None for an input or an initializer."""
        return self._producer

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read the value, those inside subgraphs too, once each and in order."""
        if self._sole_reader is not None:
            return [self._sole_reader]
        return sorted({node: None for node, _ in self._uses}, key=mutations.position)

    @property
    def is_input(self) -> bool:
        """Whether the value is an input of its graph."""
        return self._is_input

    @property
    def is_output(self) -> bool:
        """Whether the value is an output of its graph, or of a subgraph that captures it."""
        return bool(self._output_of)

    @property
    def is_used(self) -> bool:
        """Whether a node reads the value or it is an output."""
        return bool(self._sole_reader or self._several_uses or self._output_of)

    @property
    def is_defined(self) -> bool:
        """False while a name is only referred to."""
        return self._producer is not None or self._is_input or self._tensor is not None

    @property
    def fact(self) -> Fact:
        """All that is known of the value without running the model."""
        graph = self._graph
        if graph is not None and (graph._nodes._stale or graph._parent is not None):
            propagation.refresh_value(self)
        return self._fact

    @property
    def type(self) -> ValueType | None:
        """The inferred type, or None if it cannot be known."""
        return self.fact.type

    @property
    def dtype(self) -> DType | None:
        """The element type of a tensor, or None."""
        return getattr(self.fact.type, "dtype", None)

    @property
    def shape(self) -> Shape | None:
        """A tensor's dimensions, each an int, a name or None; None if the rank is unknown."""
        return getattr(self.fact.type, "shape", None)

    @property
    def declared_type(self) -> ValueType | None:
        """The type that a file or the user stated, until an edit outdates it."""
        if self._graph is not None and self._graph._tree.has_baseline:
            propagation.refresh_value(self)
        return self._declared

    @declared_type.setter
    def declared_type(self, type: TypeLike | None) -> None:
        edits.declare(self, None if type is None else as_type(type))

    @property
    def initializer(self) -> Tensor | SparseTensor | None:
        """The stored contents of an initializer, overridable or not."""
        return self._tensor

    @property
    def tensor(self) -> Tensor | SparseTensor | None:
        """The contents of a constant: a Constant node or an initializer that is not an input."""
        if self._producer is None:
            return None if self._is_input else self._tensor
        return self.fact.tensor if self._producer._op_type == "Constant" else None

    @property
    def value(self) -> Array | None:
        """The read-only array of a constant, else None. Assigning changes an initializer."""
        tensor = self.tensor
        return (
            (tensor.as_dense_tensor() if isinstance(tensor, SparseTensor) else tensor).numpy()
            if tensor
            else None
        )

    @value.setter
    def value(self, data: Any) -> None:
        edits.set_value(self, data)

    def rename(self, name: str) -> Self:
        """Change the name, which must be free."""
        edits.rename(self, name)
        return self

    def replace_with(self, other: Any) -> Outlet:
        """Make every reader of this value read `other`, an outlet or array, and return that.

        A graph output keeps its name. The producer stays until it is removed or pruned.
        """
        return edits.replace(self, other)

    def insert_after(self, build: Callable[[Outlet], Outlet]) -> Outlet:
        """Put `build(self)` between this value and its present readers, and return it."""
        return edits.insert_after(self, build)

    @property
    def _uses(self) -> Collection[Use]:
        """Each input that is this value, in the order in which they were wired."""
        if self._sole_reader is not None:
            return ((self._sole_reader, self._sole_index),)
        return self._several_uses or ()

    def __bool__(self) -> NoReturn:
        raise GraphError(
            f"Value {self._name!r} has no truth value until the model runs. "
            "Use g.if_(...) or .where(...), or test for `is None`."
        )

    def __repr__(self) -> str:
        return f"Outlet({self._name!r}, {self.type or '?'})"


def describe_interface(inputs: Sequence[Outlet], outputs: Sequence[Outlet]) -> str:
    """Inputs and outputs as ONNX text has them, with only the first few of a long list."""

    def listed(values: Sequence[Outlet]) -> str:
        shown = ", ".join(f"{value.type or '?'} {value._name}" for value in values[:6])
        return f"{shown} and {len(values) - 6} more" if len(values) > 6 else shown

    return f"({listed(inputs)}) => ({listed(outputs)})"


class OutletList(list[Outlet]):
    """A copy of a list of values, which can also be indexed and searched by name."""

    __slots__ = ()

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Outlet: ...
    @overload
    def __getitem__(self, key: slice) -> list[Outlet]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> Outlet | list[Outlet]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for value in self:
            if value._name == key:
                return value
        raise GraphError(f"There is no {key!r} here.{suggest(key, [v._name for v in self])}")

    def __contains__(self, key: object) -> bool:
        return any(value is key or (isinstance(key, str) and value._name == key) for value in self)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise GraphError(
            "This list is a copy, so changing it would change nothing. "
            "Use the graph's input, output, set_inputs or set_outputs."
        )

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)
