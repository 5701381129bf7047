"""Values that are made from sizes, which may be known only at run time, in every opset."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core import naming
from graphkit.ir.core.forward import Graph, Outlet
from graphkit.ir.fluent import literals
from graphkit.ir.fluent.arguments import as_int, as_int64, as_list, as_type, as_vector, measure
from graphkit.ir.fluent.base import is_outlet
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.ops import show
from graphkit.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Tensor,
    as_dtype,
    dims,
    is_float,
    is_integer,
    shapes_conflict,
)


def positions(count: Outlet) -> Outlet:
    """0, 1, ... up to an int64 scalar, which is not negative."""
    if has_operator(count, "Range"):
        return emit("Range", np.zeros((), INT64), count, np.ones((), INT64))
    if has_operator(count, "NonZero"):
        ones = emit("ConstantOfShape", count.unsqueeze(0), value=np.ones(1, np.float32))
        return emit("NonZero", ones).squeeze(0)
    # The first Loop insists on some state, so the count is passed along unchanged.
    results: tuple[Outlet, Outlet] = count.graph.loop(
        lambda index, going, state: (going, state, index), state=[count], trips=count
    )
    return results[1]


def named_size(graph: Graph, dim: str) -> Outlet:
    """A dimension, or an expression over some, as a scalar read from the inputs that have them."""
    scopes = list(naming.enclosing(graph._op._target()._graph))
    inputs = [value for scope in scopes[::-1] for value in scope._inputs if value.shape]

    def read(name: str) -> Outlet:
        for value in inputs:
            if name in (shape := value.shape or ()):
                return value.dim(shape.index(name))
        raise GraphError(
            f"No input of the graph has the dimension {name!r}. "
            "Read the size from a value that has it, as in x.dim(0)."
        )

    spelled = dims.canonical(dim)
    if not isinstance(spelled, str):
        return graph.constant(as_int(spelled, "A size"))
    if any(spelled in (value.shape or ()) for value in inputs):
        return read(spelled)
    size: Outlet = dims.interpret(spelled, read)
    return size


def shape_vector(graph: Graph, shape: Any, source: Outlet | None = None) -> Outlet:
    """Sizes as an int64 vector. A name is read from `source` if it can be, or else an input."""
    parts: list[Any] = []
    for size in _visible(graph, as_list(shape)):
        if isinstance(size, str):
            own = None if source is None else measure(source, dims.canonical(size))
            size = named_size(graph, size) if own is None else own
        if size is None:
            raise GraphError("A size that has no name has to be read, as in x.dim(0).")
        if not is_outlet(size) and not 0 <= as_int(size, "A shape") < 2**63:
            raise GraphError(f"A shape cannot hold the size {size}.")
        parts.append(as_vector(size) if is_outlet(size) else np.array([size], INT64))
    if not any(map(is_outlet, parts)):
        return graph.constant(np.array(parts, INT64).reshape(-1))
    return parts[0] if len(parts) == 1 else emit("Concat", *parts, axis=0)


def broadcast_to(x: Outlet, shape: Outlet) -> Outlet:
    """`x` stretched to a shape. Unlike with `expand`, the shape does not stretch to `x`."""
    result, wanted = x.expand(shape), shape.fact.elements
    if wanted is not None and shapes_conflict(result.shape, tuple(wanted)):
        raise GraphError(f"{x.name!r} is {x.type}, which does not broadcast to {show(wanted)}.")
    return result


def full(graph: Graph, shape: Any, fill: Any, dtype: DType | None) -> Outlet:
    """A tensor of a shape, filled with a number or with what broadcasts to it."""
    _visible(graph, [fill])
    sizes = shape_vector(graph, shape)
    if is_outlet(fill):
        return broadcast_to(fill if dtype is None else as_type(fill, dtype), sizes)
    if dtype is not None and isinstance(fill, np.ndarray):
        fill = fill.astype(dtype)
    tensor = literals.as_tensor(fill, dtype)
    is_number = isinstance(tensor, Tensor) and tensor.shape == () and tensor.dtype.kind in "biuf"
    if is_number and has_operator(sizes, "ConstantOfShape"):
        return emit("ConstantOfShape", sizes, value=np.asarray(tensor).reshape(1))
    return broadcast_to(graph.constant(tensor), sizes)


def arange(graph: Graph, start: Any, stop: Any, step: Any, dtype: DType | None) -> Outlet:
    """numpy's `arange`, except that Python's floats give float32."""
    given = _visible(graph, [0, start, step] if stop is None else [start, stop, step])
    given = [named_size(graph, each) if isinstance(each, str) else each for each in given]
    given = [each if is_outlet(each) else _number(each) for each in given]
    if not is_outlet(given[2]) and given[2] == 0:
        raise GraphError("arange's step cannot be 0.")
    own = [each.dtype for each in given if is_outlet(each) and each.dtype is not None]
    floats = [each for each in own if is_float(each)]
    is_whole = not floats and not any(isinstance(each, float) for each in given)
    dtype = dtype or (INT64 if is_whole else as_dtype(np.result_type(*floats or [FLOAT32])))
    if not any(map(is_outlet, given)):
        try:
            return graph.constant(np.arange(*given).astype(dtype))
        except (ValueError, MemoryError) as error:
            raise GraphError(f"arange cannot count through {given}: {error}") from None
    # A count that is worked out in float32 can be one off.
    exact = INT64 if is_whole else FLOAT64
    first, last, stride = (_scalar(graph, each, exact) for each in given)
    if has_operator(first, "Range"):
        counted = emit("Range", first, last, stride)
    elif is_whole and stop is None and not is_outlet(step) and step == 1:
        counted = positions(last if dims.at_most(0, _element(last)) else last.maximum(0))
    else:
        count = -((first - last) // stride) if is_whole else _ceiling((last - first) / stride)
        counted = positions(count.maximum(0)).cast(exact) * stride + first
    return counted if dtype == exact else counted.cast(dtype)


def _visible(graph: Graph, operands: list[Any]) -> list[Any]:
    for value in filter(is_outlet, operands):
        naming.check_visible(graph._op._target()._graph, value)
    return operands


def _number(given: Any) -> int | float:
    number = (
        given.item() if isinstance(given, np.generic | np.ndarray) and not given.ndim else given
    )
    if not isinstance(number, int | float) or not abs(number) < 2**63:
        raise GraphError(f"arange takes finite numbers, dimensions and scalars, not {given!r:.60}.")
    return number


def _scalar(graph: Graph, given: Any, dtype: DType) -> Outlet:
    if not is_outlet(given):
        return graph.constant(given, dtype)
    value = given if given.shape in (None, ()) else given.reshape([])
    return as_int64(value) if is_integer(dtype) else as_type(value, dtype)


def _element(scalar: Outlet) -> Any:
    return next(iter(scalar.fact.elements or ()), None)


def _ceiling(x: Outlet) -> Outlet:
    whole = x.cast(INT64)
    return whole + (whole.cast_like(x) < x).cast(INT64)
