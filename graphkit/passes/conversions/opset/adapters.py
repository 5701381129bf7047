"""What an adapter sees of the node that it converts, and the table of adapters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkit.edit.patch import Patch
from graphkit.ir import Node
from graphkit.ops import UNKNOWN, AttrRef, Fact
from graphkit.types import Array, DType


class ObstacleError(Exception):
    """A node has no equivalent in the neighbouring opset. The message says why."""


class OpsetPatch(Patch):
    """Takes a node across one opset version. It remembers what was known before the crossing."""

    def __init__(self, node: Node, origin: str, references: Callable[[AttrRef], list[Any]]) -> None:
        super().__init__(node)
        assert node.schema is not None
        self.schema = node.schema
        self.facts = [None if value is None else value.fact for value in node.inputs]
        self.origin = origin
        """The node's operator when the conversion began."""
        self.references = references
        """The values that the calls of the enclosing function give one of its attributes."""

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute's value, or else its default."""
        value = self.node.attrs.get(name)
        if isinstance(value, AttrRef):
            given = self.references(value)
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

    def rank(self, index: int = 0) -> int:
        """An input's rank, which the adapter cannot do without."""
        shape = self.fact(index).shape
        if shape is None:
            raise ObstacleError(f"the rank of {self._describe(index)} is unknown")
        return len(shape)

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

    def _describe(self, index: int) -> str:
        return f"its input {self.schema.input_at(index).name!r}"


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


SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS_BESIDES_SUM = (
    "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSumSquare",
)  # fmt: skip
OLD_HAMMING_COEFFICIENTS = {"alpha": 25 / 46, "beta": 21 / 46}
