"""What can be proved of each value from the model's inputs and constants alone.

`Outlet.fact` fills its gaps from declared shapes, which real files leave stale. These facts take
only element types from declarations. Each size that is not a number gets a symbol, and two sizes
with one symbol are equal on every run. Rewrites keep values, so a fact never stops being true.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir import Function, Node, Outlet
from graphkit.ir.doors import editing
from graphkit.ops import UNKNOWN, Fact, Trait, has_trait
from graphkit.types import Dim, Shape, Tensor, TensorType, ValueType, with_shape

# Exporters use these for any unknown size, so two of them need not be equal.
_PLACEHOLDERS = frozenset(("-1", "*", "none", "null", "unk", "unknown", "dynamic"))
_MAX_BROADCAST_SOURCES = 8


class Facts(dict[Outlet, Fact]):
    """The facts of the values of one graph and its subgraphs, filled in from first node to last."""

    def __init__(self, variables: Container[Outlet]) -> None:
        self._variables = variables
        """Initializers that do not count as constants."""
        self._symbols: dict[Hashable, str] = {}
        self._sources: dict[str, frozenset[str]] = {}
        """For each symbol, those that broadcast to it; itself if it is not such a result."""

    def __missing__(self, value: Outlet) -> Fact:
        fact = self[value] = self._source_fact(value)
        return fact

    def of_inputs(self, node: Node) -> list[Fact | None]:
        """The facts of a node's inputs, with None for an omitted one."""
        return [None if value is None else self[value] for value in node.inputs]

    def infer(self, node: Node) -> bool:
        """Work out the facts of a node's outputs. False if the node is wrong."""
        inputs = self.of_inputs(node)
        try:
            results = editing.infer(node, inputs, self._body_types)
        except GraphError:
            return False
        for value, fact in zip(node.outputs, results, strict=True):
            if value is not None:
                self[value] = self._proved(node, inputs, value, fact)
        return True

    def _source_fact(self, value: Outlet) -> Fact:
        is_fixed = not value.is_input and value not in self._variables
        if is_fixed and isinstance(value.initializer, Tensor):
            return editing.last_known(value)
        graph, type_ = value.graph, editing.last_known(value).type
        is_fed = value.is_input and graph.parent is None and not isinstance(graph, Function)
        if not is_fed or not isinstance(type_, TensorType) or type_.shape is None:
            return _shapeless(type_)
        return Fact(TensorType(type_.dtype, tuple(map(self._input_dim, type_.shape))))

    def _input_dim(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else self._fresh()
        return self._fresh() if dim is None or dim.lower() in _PLACEHOLDERS else self._symbol(dim)

    def _body_types(self, body: Any, types: Sequence[ValueType | None]) -> list[ValueType | None]:
        return [self[value].type for value in body.outputs]

    def _proved(self, node: Node, inputs: list[Fact | None], value: Outlet, fact: Fact) -> Fact:
        """An inferred fact, without what may not hold and with a symbol for each open size."""
        type_ = fact.type
        # A loop's shapes may change with each iteration, and there may be none.
        if not isinstance(type_, TensorType) or (node.subgraphs and node.op_type != "If"):
            return _shapeless(type_ or editing.stated_type(value))
        if fact.tensor is not None:
            return Fact(type_) if "sparse_value" in node.attrs else fact
        shape = type_.shape
        if shape is None:
            return fact
        if node.op_type == "Reshape" and node.is_op("Reshape"):
            shape = self._after_reshape(node, inputs, shape)
        elif None in shape and has_trait(node.schema, Trait.BROADCASTS):
            shape = self._after_broadcast(inputs, shape)
        shape = tuple([d if type(d) is int or d in self._sources else self._fresh() for d in shape])
        return fact if shape == type_.shape else Fact(TensorType(type_.dtype, shape))

    def _after_reshape(self, node: Node, inputs: list[Fact | None], shape: Shape) -> Shape:
        """A size in the target that turns out to be 0 copies the input's size instead."""
        data, target = inputs[0], inputs[-1]
        if data is None or target is None or len(inputs) < 2 or node.attrs.get("allowzero"):
            return shape
        elements = target.elements or ()
        source = (None,) * len(shape) if data.shape is None else data.shape
        doubtful = [
            axis
            for axis, (dim, copied) in enumerate(zip(elements, source, strict=False))
            if isinstance(dim, str) and dim != copied
        ]
        if not doubtful:
            return shape
        proved = [None if dim == -1 else size for dim, size in zip(elements, shape, strict=True)]
        for axis in doubtful:
            copied = source[axis]
            proved[axis] = None if copied is None else self._symbol((elements[axis], copied))
        return tuple(proved)

    def _after_broadcast(self, inputs: list[Fact | None], shape: Shape) -> Shape:
        """Give one symbol to all the broadcasts of the same sizes, such as in masking twice."""
        shapes = [fact.shape or () for fact in inputs if fact is not None]
        proved = list(shape)
        for axis in range(-len(shape), 0):
            dims = [each[axis] for each in shapes if len(each) >= -axis]
            sources = frozenset().union(*(self._sources[d] for d in dims if isinstance(d, str)))
            if shape[axis] is None and 1 < len(sources) <= _MAX_BROADCAST_SOURCES:
                proved[axis] = symbol = self._symbol(sources)
                self._sources[symbol] = sources
        return tuple(proved)

    def _symbol(self, meaning: Hashable) -> str:
        if meaning not in self._symbols:
            self._symbols[meaning] = self._fresh()
        return self._symbols[meaning]

    def _fresh(self) -> str:
        symbol = f"#{len(self._sources)}"
        self._sources[symbol] = frozenset([symbol])
        return symbol


def _shapeless(type_: ValueType | None) -> Fact:
    return UNKNOWN if type_ is None else Fact(with_shape(type_, None))
