"""What an adapter sees of the node that it converts, and the table of adapters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.edit.patch import Patch
from graphkit.errors import GraphError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import UNKNOWN, AttrRef, Fact
from graphkit.types import Array, DType, Shape, ValueType


class ObstacleError(Exception):
    """A node has no equivalent in the neighbouring opset. The message says why."""


@attrs.frozen
class Crossing:
    """One step of one graph, from an opset to the one above or below."""

    opset: int
    """Where the step ends."""
    target: int
    """Where the conversion ends."""
    origins: dict[Node, str]
    """The operator that each node stood for when the conversion began."""
    references: Callable[[AttrRef], list[Any]]
    """The values that the calls of the enclosing function give one of its attributes."""


class OpsetPatch(Patch):
    """Takes a node across one opset version. It remembers what was known before the crossing."""

    def __init__(
        self, node: Node, crossing: Crossing, facts: Sequence[Fact | None] | None = None
    ) -> None:
        """`facts` are those of the inputs, for a node that is too new to have been inferred."""
        super().__init__(node)
        assert node.schema is not None
        self.schema, self.crossing = node.schema, crossing
        self.facts = facts or [None if value is None else value.fact for value in node.inputs]

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute's value, or else its default."""
        value = self.node.attrs.get(name)
        if isinstance(value, AttrRef):
            given = self.crossing.references(value)
            if any(other != given[0] for other in given):
                raise ObstacleError(
                    f"its attribute {name!r} differs from call to call. Use inline_functions first"
                )
            value = given[0]
        return self.schema.defaults.get(name, default) if value is None else value

    def take(self, name: str, default: Any = None) -> Any:
        """Unset an attribute, and return what its value was."""
        value = self.attr(name, default)
        self.set(**{name: None})
        return value

    def fact(self, index: int = 0) -> Fact:
        """What is known of an input."""
        return (self.facts[index] if index < len(self.facts) else None) or UNKNOWN

    def dtype(self, index: int = 0) -> DType:
        """An input's element type, which the adapter cannot do without."""
        dtype = self.fact(index).dtype
        if dtype is None:
            raise ObstacleError(f"the element type of {self._describe(index)} is unknown")
        return dtype

    def shape(self, index: int = 0) -> Shape:
        """An input's shape, whose rank the adapter cannot do without."""
        shape = self.fact(index).shape
        if shape is None:
            raise ObstacleError(f"the rank of {self._describe(index)} is unknown")
        return shape

    def rank(self, index: int = 0) -> int:
        """An input's rank, which the adapter cannot do without."""
        return len(self.shape(index))

    def constant(self, index: int) -> Array | None:
        """The contents of an input, which must be known; None if it is omitted."""
        if self.node.input(index) is None:
            return None
        array = self.fact(index).array
        if array is None:
            raise ObstacleError(f"{self._describe(index)} would have to be a constant")
        return array

    def integers(self, index: int) -> list[int]:
        """The elements of a constant input; none if it is omitted."""
        array = self.constant(index)
        return [] if array is None else [int(element) for element in array.flat]

    def size(self, axis: int, index: int = 0) -> int:
        """The size of an input's axis, which the adapter cannot do without."""
        size = self.shape(index)[axis]
        if not isinstance(size, int):
            raise ObstacleError(f"axis {axis} of {self._describe(index)} would have to be fixed")
        return size

    def spell(self, build: Callable[..., Outlet | Sequence[Outlet]]) -> None:
        """Replace the node by what the fluent builder makes of its inputs, in the opset ahead.

        `build` gets a graph of its own, since this one is between two opsets and has no types.
        """
        body = Graph(opset=self.crossing.opset)
        formals = [body.input(f"input{at}", self.fact(at).type) for at in range(len(self.facts))]
        given = [None if self.node.input(at) is None else v for at, v in enumerate(formals)]
        try:
            results = build(*given)
        except GraphError as error:
            raise ObstacleError(f"it cannot be spelled out. {error}") from None
        for result in [results] if isinstance(results, Outlet) else results:
            body.output(result)
        _choose_among_common_types(body)
        self.substitute(body)

    def follow_spelled(
        self, build: Callable[..., Outlet], types: Sequence[ValueType | None], *operands: Outlet
    ) -> None:
        """Pass the first output and some operands, of these types, through what `build` makes."""
        inner = self.follow("Identity", *operands)
        ((follower, _),) = looking.uses(inner)
        OpsetPatch(follower, self.crossing, [Fact(type_) for type_ in types]).spell(build)

    def substitute(self, body: Graph, attributes: Mapping[str, Any] | None = None) -> None:
        """Replace the node by a body. The node stays, and computes the first result."""
        pairs = zip(self.node.outputs, self.inline(body, attributes), strict=False)
        (first, result), *others = [(old, new) for old, new in pairs if old is not None]
        self.set_outputs([first])
        for old, new in others:
            self.add("Identity", new, into=old)
        for added in self.added:
            if added.op_type == self.node.op_type:
                added.doc, added.metadata = self.node.doc, self.node.metadata
        last = None if result is None or result.is_used else result.producer
        if last is None or last not in self.added or len(last.outputs) > 1 or last.subgraphs:
            self.become("Identity", result)
        else:
            self.become(last.op_type, *last.inputs, **last.attrs.stored)
            last.remove()

    def _describe(self, index: int) -> str:
        return f"its input {self.schema.input_at(index).name!r}"


def _choose_among_common_types(body: Graph) -> None:
    """Runtimes have Where for few types, and every integer comes back whole from int64."""
    rare = [n for n in body.find("Where") if n.outputs[0].dtype in (np.int16, np.uint16, np.uint64)]
    for node in rare:
        patch, dtype = Patch(node), node.outputs[0].dtype
        for index in (1, 2):
            patch.set_input(index, patch.add("Cast", node.input(index), to=np.int64))
        patch.follow("Cast", to=dtype)


Adapter = Callable[[OpsetPatch], None]

UPGRADES: dict[tuple[str, int], Adapter] = {}
"""By operator and version: how a node of the opset before reaches that version."""
DOWNGRADES: dict[tuple[str, int], Adapter] = {}
"""By operator and version: how a node of that version reaches the opset before."""


def upgrade(version: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    """Register an adapter from `version - 1` to `version`."""
    return _registrar(UPGRADES, version, op_types)


def downgrade(version: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    """Register an adapter from `version` to `version - 1`."""
    return _registrar(DOWNGRADES, version, op_types)


def _registrar(
    table: dict[tuple[str, int], Adapter], version: int, op_types: Sequence[str]
) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        table.update({(op_type, version): adapter for op_type in op_types})
        return adapter

    return register


def is_read(value: Outlet | None) -> bool:
    """Whether an optional output is there, and something needs it."""
    return value is not None and value.is_used


SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS_BESIDES_SUM = (
    "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSumSquare",
)  # fmt: skip
OLD_HAMMING_COEFFICIENTS = {"alpha": 25 / 46, "beta": 21 / 46}
