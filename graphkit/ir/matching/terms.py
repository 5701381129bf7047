"""A traced pattern: steps, whose inputs and attributes are terms that say what they match."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from graphkit.ir.outlet import Outlet
from graphkit.ops import OpSchema, Trait, has_trait
from graphkit.types import TensorType

Key: TypeAlias = int | str
"""An input's position, or the name of an attribute or of an input that once was one."""


class _Term:
    operators: tuple[str, ...] = ()
    """The operators whose results it matches; none if it is not limited to results."""
    parts: tuple[Term, ...] = ()
    """The terms that it is directly made of."""


@attrs.frozen
class Argument(_Term):
    """Matches any value; if `optional`, an omitted input too."""

    name: str
    optional: bool = False
    traced_type: TensorType | None = None
    """A value must have its rank, if it has one, and a like dtype."""


@attrs.frozen
class Capture(_Term):
    """Matches any attribute or constant, and gives it as a Python value."""

    name: str


@attrs.frozen(eq=False)
class Literal(_Term):
    """Matches an attribute or constant that holds this."""

    value: Any


@attrs.frozen
class Exactly(_Term):
    """Matches one value of the model, which the pattern closed over."""

    value: Outlet


@attrs.frozen
class DtypeOf(_Term):
    """Matches the code of the dtype of whatever another term matched."""

    source: Term


class Result(_Term):
    """Matches an output of a node that matches a step."""

    def __init__(self, step: Step, index: int) -> None:
        self.step, self.index = step, index
        self.operators, self.parts = (step.op_type,), tuple(step.operands.values())
        self.sources = [part.operators for part in self.parts if part.operators]


class Either(_Term):
    """Matches what one of its parts does: the same one wherever the pattern uses it."""

    def __init__(self, options: Iterable[Term]) -> None:
        self.parts = tuple(options)
        if all(part.operators for part in self.parts):
            self.operators = tuple({op: None for part in self.parts for op in part.operators})


class Product(_Term):
    """Matches a number times its parts, however Mul, Div and Pow group them."""

    def __init__(self, number: float, factors: Iterable[Term]) -> None:
        self.number, self.parts, self.operators = number, tuple(factors), ("Mul", "Div", "Pow")


Term: TypeAlias = Argument | Capture | Literal | Exactly | DtypeOf | Result | Either | Product
Spelling: TypeAlias = tuple[Term, ...]
"""The outputs of a pattern, as the builder writes it for one opset and type."""


@attrs.frozen(eq=False)
class Step:
    """One operator of a pattern."""

    domain: str
    op_type: str
    overload: str
    schema: OpSchema | None
    operands: Mapping[Key, Term]
    num_outputs: int

    @functools.cached_property
    def commutes(self) -> bool:
        """Whether its inputs may come in any order."""
        return has_trait(self.schema, Trait.COMMUTATIVE)

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether two nodes with the same inputs may differ."""
        return has_trait(self.schema, Trait.RANDOM | Trait.RANDOM_IN_TRAINING)


def terms_in(spelling: Spelling) -> list[Term]:
    """Each term of a spelling once, its outputs first."""
    terms = list(spelling)
    for term in terms:
        terms += [part for part in dict.fromkeys(term.parts) if part not in terms]
    return terms
