"""What every family of methods stands on: operands, the builder, and all-or-nothing calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
import numpy.typing as npt

from graphkit.errors import GraphError
from graphkit.ir.core.forward import OpBuilder, Outlet
from graphkit.ir.core.tree import Atomic
from graphkit.ir.fluent import literals
from graphkit.ops import AttrRef
from graphkit.types import BOOL, Array, DType, Tensor, as_dtype, dtype_name, is_float, is_integer

Operand: TypeAlias = "Outlet | npt.ArrayLike | AttrRef"
_MAX_NESTING = 3
"""An outlet is an argument, in a list of them, or in a pair or a slice inside one."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


class OutletMixin:
    """The base of each family of methods, which only `Outlet` inherits."""

    __slots__ = ()

    @property
    def _outlet(self) -> Outlet:
        return cast("Outlet", self)


def is_outlet(value: object) -> TypeGuard[Outlet]:
    """Whether a value is an outlet."""
    return isinstance(value, OutletMixin)


def holds_integers(x: Outlet) -> bool:
    """Whether a value is known to have an integer dtype."""
    return x.dtype is not None and is_integer(x.dtype)


def holds_floats(x: Outlet) -> bool:
    """Whether a value is known to have a floating dtype."""
    return x.dtype is not None and is_float(x.dtype)


def holds_bools(x: Outlet | Array) -> bool:
    """Whether a value is known to be bool."""
    return x.dtype is not None and x.dtype == BOOL


def in_pattern(x: Outlet) -> bool:
    """Whether a value stands for any value in a pattern, and so is whatever its operator needs."""
    return x.graph.op._traces_pattern


def all_or_none(x: Outlet, operands: Iterable[Any]) -> Atomic:
    """A block that is undone if it raises: in the graph of `x`, and in any that an operand is in.

    An outlet from another graph may be cast or reshaped, in that graph, before it is refused.
    """
    trees, level = [x.graph._tree], operands
    for _ in range(_MAX_NESTING):
        inner: list[Any] = []
        for operand in level:
            if isinstance(operand, list | tuple):
                inner += operand
            elif isinstance(operand, slice):
                inner += operand.start, operand.stop, operand.step
            elif is_outlet(operand) and operand._graph and operand._graph._tree not in trees:
                trees.append(operand._graph._tree)
        level = inner
    return Atomic(*trees)


def atomic(function: _Function) -> _Function:
    """Make a function whose first argument is an outlet add all of its nodes or none."""

    @functools.wraps(function)
    def all_or_nothing(x: Outlet, /, *arguments: Any, **keywords: Any) -> Any:
        with all_or_none(x, [*arguments, *keywords.values()]):
            return function(x, *arguments, **keywords)

    return cast(_Function, all_or_nothing)


def builder_for(x: Outlet, operands: Sequence[Any] = ()) -> OpBuilder:
    """The builder of the innermost graph among those of `x` and some other operands."""
    graph = x.graph
    for operand in operands:
        if is_outlet(operand) and operand._graph is not graph:
            around = operand.graph.parent
            while around is not None and around is not graph:
                around = around.parent
            graph = graph if around is None else operand.graph
    return graph._op._target()


def first_outlet(operands: Iterable[Any]) -> Outlet | None:
    """The first of some operands that is an outlet."""
    return next(filter(is_outlet, operands), None)


def constant(x: Outlet, operand: Operand) -> Outlet:
    """An operand as an outlet in the graph of `x`, in a dtype of its own."""
    return operand if is_outlet(operand) else builder_for(x)._operand(operand)


def like(operand: Operand, x: Outlet) -> Outlet | Array:
    """An operand in the dtype of `x`. A literal is converted; anything else has to match."""
    dtype = x.dtype
    given: Outlet | Array
    if is_outlet(operand) or isinstance(operand, np.ndarray):
        given = operand
    elif dtype is not None and literals.is_literal(operand):
        return cast(Tensor, literals.as_tensor(operand, dtype)).numpy()
    else:
        given = builder_for(x)._operand(operand, x)
    if dtype is not None and given.dtype is not None and given.dtype != dtype:
        _check_same_dtype(x, dtype, given, as_dtype(given.dtype))
    return given


def outlet_like(operand: Operand, x: Outlet) -> Outlet:
    """Like `like`, with constants added to the graph."""
    return constant(x, like(operand, x))


def _check_same_dtype(x: Outlet, dtype: DType, other: Outlet | Array, other_dtype: DType) -> None:
    if other_dtype == dtype:
        return  # Arrays spell strings and byte orders in several ways.
    name = dtype_name(dtype)
    if is_outlet(other):
        described = f"{other.name!r} is {other.type}"
        fix = f".cast({name!r}) or .cast({dtype_name(other_dtype)!r})"
    else:
        described = f"the array is {dtype_name(other_dtype)}"
        fix = f"array.astype({dtype.name!r}), or .cast({dtype_name(other_dtype)!r}) on the outlet"
    raise GraphError(
        f"Cannot mix dtypes: {x.name!r} is {x.type} and {described}. Convert one, with {fix}."
    )
