"""Arithmetic on dimensions: numbers, names, expressions over names, and None for the unknown.

A name stands for one size, which may be 0 or 1. An expression is a str in one canonical spelling,
and may be negative. Whatever takes None gives None, as does a result that is too large to keep.
"""

from graphkit.types.dims.arithmetic import (
    add,
    ceil_divide,
    exact_divide,
    floor_divide,
    maximum,
    minimum,
    multiply,
    negate,
    product,
    remainder,
    subtract,
    total,
    truncated_divide,
)
from graphkit.types.dims.bindings import evaluate, interpret, is_name, names, solve, substitute
from graphkit.types.dims.comparing import at_most, bounds, broadcast, equal, unequal
from graphkit.types.dims.parsing import Dim, canonical

__all__ = [
    "Dim",
    "add",
    "at_most",
    "bounds",
    "broadcast",
    "canonical",
    "ceil_divide",
    "equal",
    "evaluate",
    "exact_divide",
    "floor_divide",
    "interpret",
    "is_name",
    "maximum",
    "minimum",
    "multiply",
    "names",
    "negate",
    "product",
    "remainder",
    "solve",
    "substitute",
    "subtract",
    "total",
    "truncated_divide",
    "unequal",
]
