"""What can be proved of each value from the model's inputs and constants alone.

`Outlet.fact` fills its gaps from declared shapes, which real files leave stale. These facts take
only element types from declarations. Each size that cannot be worked out gets a name of its own,
so two sizes that are spelled alike are equal on every run. Rewrites keep values, so a fact never
stops being true.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir import Function, Node, Outlet
from graphkit.ir.doors import editing
from graphkit.ops import UNKNOWN, Fact, size_or_copy
from graphkit.types import Dim, Shape, Tensor, TensorType, ValueType, dims, with_shape


class Facts(dict[Outlet, Fact]):
    """The facts of the values of one graph and its subgraphs, filled in from first node to last."""

    def __init__(self, variables: Container[Outlet]) -> None:
        self._variables = variables
        """Initializers that do not count as constants."""
        self._input_names: dict[Dim, str] = {}
        self._names: set[str] = set()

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
            results = editing.infer(node, inputs, self._body_facts)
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
        """Other runtimes do not hold feeds to a declared "P + S", so it counts as one name."""
        if isinstance(dim, int) and dim >= 0:
            return dim
        if not dims.names(dim):
            return self._new_name()
        return self._input_names.get(dim) or self._input_names.setdefault(dim, self._new_name())

    def _body_facts(self, body: Any, arguments: Sequence[Fact], trial: bool) -> list[Fact]:
        if trial:
            raise GraphError("a loop's state is taken to have any shape.")
        return [self[value] for value in body.outputs]

    def _proved(self, node: Node, inputs: list[Fact | None], value: Outlet, fact: Fact) -> Fact:
        """An inferred fact, without what may not hold and with a name for each open size."""
        type_ = fact.type
        # A loop's shapes may change with each iteration, and there may be none.
        if not isinstance(type_, TensorType) or (node.subgraphs and node.op_type != "If"):
            return _shapeless(type_ or editing.stated_type(value))
        if fact.tensor is not None:
            return Fact(type_) if "sparse_value" in node.attrs else fact
        shape = type_.shape
        if shape is None:
            return fact
        if node.op_type == "Reshape" and node.is_op("Reshape") and len(inputs) == 2:
            shape = _after_reshape(node, inputs, shape)
        shape = tuple([dim if self._is_own(dim) else self._new_name() for dim in shape])
        # A size that has passed through a float is exact only while it is small.
        is_whole = fact.computed is None or type_.dtype.kind != "f"
        return fact if shape == type_.shape and is_whole else Fact(TensorType(type_.dtype, shape))

    def _is_own(self, dim: Dim) -> bool:
        if type(dim) is int or dim in self._names:
            return True
        return dim is not None and self._names.issuperset(dims.names(dim))

    def _new_name(self) -> str:
        name = f"_.{len(self._names)}"
        self._names.add(name)
        return name


def _after_reshape(node: Node, inputs: list[Fact | None], shape: Shape) -> Shape:
    """Reshape's rule is not held to empty tensors, where a computed 0 copies the input's size."""
    data, target = inputs
    elements = target and target.elements
    if data is None or not elements or node.attrs.get("allowzero"):
        return shape
    source = (None,) * len(shape) if data.shape is None else data.shape
    proved, may_copy = list(shape), False
    for axis, (size, copied) in enumerate(zip(elements, source, strict=False)):
        if isinstance(size, str) and size != copied:
            is_size = -1 in elements or dims.at_most(0, size)
            proved[axis] = size_or_copy(size, copied) if is_size else None
            may_copy = may_copy or not dims.at_most(1, size)
    if may_copy and -1 in elements:
        proved[elements.index(-1)] = None
    return tuple(proved)


def _shapeless(type_: ValueType | None) -> Fact:
    return UNKNOWN if type_ is None else Fact(with_shape(type_, None))
