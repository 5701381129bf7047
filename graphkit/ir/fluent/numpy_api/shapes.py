"""numpy's functions that read a shape or change one."""

from __future__ import annotations

import math
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent import constructors
from graphkit.ir.fluent.arguments import as_list, from_front
from graphkit.ir.fluent.base import constant, first_outlet, is_outlet
from graphkit.ir.fluent.numpy_api.operands import rank, read, several_axes
from graphkit.ir.fluent.numpy_api.table import implements
from graphkit.types import Shape, dims


@implements("shape")
def _shape(a: Outlet) -> Shape | None:
    return a.shape


@implements("ndim")
def _ndim(a: Outlet) -> int:
    return rank(a)


@implements("size")
def _size(a: Outlet, axis: Any = None) -> int | Outlet:
    """A number where it is known, and otherwise a scalar."""
    if a.shape is None:
        return a.size_of() if axis is None else a.shape_of().gather(as_list(axis)).prod()
    axes = range(rank(a)) if axis is None else several_axes(axis, rank(a))
    sizes: list[Any] = [n if isinstance(n := a.shape[i], int) else a.dim(i) for i in axes]
    size: int | Outlet = math.prod(sizes[1:], start=sizes[0]) if sizes else 1
    return size


@implements("reshape")
def _reshape(a: Outlet, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Outlet:
    sizes = as_list(newshape if shape is None else shape)
    for place, size in enumerate(sizes):
        if isinstance(size, str) and not _can_measure(a, size):
            sizes[place] = constructors.named_size(a.graph, size)
    # To ONNX a 0 would mean the size that is there already.
    may_be_zero = any(
        is_outlet(size) or (not isinstance(size, str) and size == 0) for size in sizes
    )
    return a.reshape(sizes, allowzero=may_be_zero)


def _can_measure(x: Outlet, size: str) -> bool:
    shape, dim = x.shape or (), dims.canonical(size)
    return dim in shape or all(name in shape for name in dims.names(dim))


@implements("ravel")
def _ravel(a: Outlet, order: str = "C") -> Outlet:
    return a.flatten()


@implements("transpose")
def _transpose(a: Outlet, axes: Any = None) -> Outlet:
    return a.transpose(perm=axes)


@implements("swapaxes")
def _swapaxes(a: Outlet, axis1: int, axis2: int) -> Outlet:
    return a.swap_axes(axis1, axis2)


@implements("matrix_transpose", "linalg.matrix_transpose")
def _matrix_transpose(x: Outlet, /) -> Outlet:
    return x.mT


@implements("moveaxis")
def _moveaxis(a: Outlet, source: Any, destination: Any) -> Outlet:
    moved, places = several_axes(source, rank(a)), several_axes(destination, rank(a))
    if len(moved) != len(places):
        raise GraphError("It takes one destination for each source.")
    order = [axis for axis in range(rank(a)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return a.transpose(order)


@implements("expand_dims")
def _expand_dims(a: Outlet, axis: Any) -> Outlet:
    return a.unsqueeze(axis)


@implements("squeeze")
def _squeeze(a: Outlet, axis: Any = None) -> Outlet:
    return a.squeeze(axis)


def at_least(x: Outlet, count: int) -> Outlet:
    """`x` with the axes of size 1 that numpy adds to reach a rank of 1, 2 or 3."""
    missing = count - rank(x)
    if missing <= 0:
        return x
    return x.unsqueeze([[2], [0, 2], [0, 1, 2]][missing - 1] if count == 3 else range(missing))


def _each_at_least(count: int, arrays: tuple[Any, ...]) -> Any:
    x = first_outlet(arrays)
    assert x is not None
    results = tuple(at_least(constant(x, read(each)), count) for each in arrays)
    return results[0] if len(results) == 1 else results


implements("atleast_1d")(lambda *arrays: _each_at_least(1, arrays))
implements("atleast_2d")(lambda *arrays: _each_at_least(2, arrays))
implements("atleast_3d")(lambda *arrays: _each_at_least(3, arrays))


@implements("broadcast_to")
def _broadcast_to(array: Outlet, shape: Any) -> Outlet:
    return constructors.broadcast_to(array, constructors.shape_vector(array.graph, shape, array))


@implements("flip")
def _flip(m: Outlet, axis: Any = None) -> Outlet:
    return m.flip(axis)


implements("flipud")(lambda m: m.flip(0))
implements("fliplr")(lambda m: m.flip(from_front(1, rank(m))))
