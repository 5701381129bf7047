"""A traced pattern: steps whose inputs and attributes are terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from graphkit.ops import OpSchema
from graphkit.types import TensorType

if TYPE_CHECKING:
    from graphkit.ir.outlet import Outlet

Slot: TypeAlias = int | str
"""An input's position, or the name of an attribute or of an input that once was one."""


@attrs.frozen
class Argument:
    """Matches any value; if `optional`, an omitted input too."""

    name: str
    optional: bool = False
    guise: TensorType | None = None
    """The type that it was traced with. A value must have its rank, if any, and a like dtype."""


@attrs.frozen
class Capture:
    """Matches any attribute or constant, and gives it as a Python value."""

    name: str


@attrs.frozen(eq=False)
class Literal:
    """Matches an attribute or constant that holds this."""

    value: Any


@attrs.frozen
class Exactly:
    """Matches one value of the model, which the pattern closed over."""

    value: Outlet


@attrs.frozen
class DtypeOf:
    """Matches the code of the dtype of whatever another term matched."""

    source: Term


@attrs.frozen
class Result:
    """Matches an output of a node that matches a step."""

    step: Step
    index: int


Term: TypeAlias = Argument | Capture | Literal | Exactly | DtypeOf | Result


@attrs.frozen(eq=False)
class Step:
    """One operator of a pattern."""

    domain: str
    op_type: str
    overload: str
    schema: OpSchema | None
    slots: Mapping[Slot, Term]
    num_outputs: int


Form: TypeAlias = tuple[Result, ...]
"""The outputs of a pattern as the builder writes it at one opset."""


def steps_of(*results: Result) -> list[Step]:
    """The steps that some results depend on, their own first."""
    steps = list(dict.fromkeys(result.step for result in results))
    for step in steps:
        for term in step.slots.values():
            if isinstance(term, Result) and term.step not in steps:
                steps.append(term.step)
    return steps
