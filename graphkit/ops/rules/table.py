"""The table of type and shape rules, keyed by operator and the opset version that they start at.

A rule runs once arity, attribute kinds and element types have been checked. It returns a type,
a `Fact` or None for each output (bare if there is one), and raises GraphError with a sentence
that completes "node X: ..." when the inputs cannot be right.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from graphkit.ops.facts import Fact
from graphkit.ops.schema.op_schema import OpSchema
from graphkit.ops.schema.standard import add_fields
from graphkit.ops.schema.traits import Trait
from graphkit.types import ValueType

BodyInference: TypeAlias = Callable[[Any, Sequence[ValueType | None]], Sequence[ValueType | None]]
"""From a graph attribute and the types of its inputs to the types of its outputs."""


@attrs.define
class Call:
    """A node as its rule sees it. `attrs` are stored values, with the defaults filled in."""

    schema: OpSchema
    inputs: Sequence[Fact | None]
    attrs: Mapping[str, Any]
    num_outputs: int
    infer_body: BodyInference

    def input(self, index: int) -> Fact | None:
        """An input, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None


Inferred: TypeAlias = Fact | ValueType | None
Rule: TypeAlias = Callable[[Call], Inferred | Sequence[Inferred]]
_Function = TypeVar("_Function", bound=Rule)


def rule(*op_types: str, since: int = 1, untyped: bool = False) -> Callable[[_Function], _Function]:
    """Register a rule. Only one marked `untyped` is called when an input has no type."""

    def register(function: _Function) -> _Function:
        for op_type in op_types:
            add_fields(op_type, since, rule=function)
            if untyped:
                add_fields(op_type, 1, traits=Trait.INFERS_UNTYPED)
        return function

    return register
