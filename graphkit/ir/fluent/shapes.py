"""Reading shapes, changing them, and changing element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Sizes,
    as_int,
    as_ints,
    as_list,
    axes_for,
    axis_for,
    flag,
    from_front,
    measure,
    rank_of,
    size_list,
    size_vector,
    spread,
)
from graphkit.ir.fluent.base import OutletMixin, atomic, constant, in_pattern, is_outlet
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.ops import AttrRef
from graphkit.types import BOOL, INT64, Array, Dim, DTypeLike, as_dtype, dims, dtype_code

_FIRST_WITH_ALLOWZERO = 14
_FIRST_WITH_SHAPE_RANGE = 15


class Shapes(OutletMixin):
    """A size may be a number, an integer outlet, or a dimension of this value: "N", "N*S"."""

    __slots__ = ()

    @property
    def ndim(self) -> int | None:
        """The number of axes; None if it is unknown."""
        shape = self._outlet.shape
        return None if shape is None else len(shape)

    def cast(self, dtype: DTypeLike | AttrRef) -> Outlet:
        """The elements in another dtype. As in ONNX, "float" is float32."""
        code = dtype if isinstance(dtype, AttrRef) else dtype_code(as_dtype(dtype))
        return emit("Cast", self, to=code)

    astype = cast

    def cast_like(self, other: Outlet | Array) -> Outlet:
        """The elements in the dtype of `other`."""
        dtype = getattr(other, "dtype", None)
        if dtype is None or (is_outlet(other) and in_pattern(other)):
            return emit("CastLike", self, other)
        return self.cast(dtype)

    @atomic
    def shape_of(self, start: int | None = None, end: int | None = None) -> Outlet:
        """The shape at run time, or its part `[start:end]`, as an int64 vector."""
        if (start is None and end is None) or self._outlet.graph.opset >= _FIRST_WITH_SHAPE_RANGE:
            return emit("Shape", self, start=start, end=end)
        return emit("Shape", self)[start:end]

    @atomic
    def dim(self, axis: int) -> Outlet:
        """The size of one axis at run time, as an int64 scalar."""
        return self.shape_of().gather(axis_for(self._outlet, axis))

    def size_of(self) -> Outlet:
        """The number of elements at run time, as an int64 scalar."""
        return emit("Size", self)

    @atomic
    def reshape(self, *shape: Sizes, allowzero: bool = False) -> Outlet:
        """The elements in another shape. -1 is worked out; 0 keeps a size, unless `allowzero`.

        A named size that turns out to be 0 means 0.
        """
        x, sizes, allowzero = self._outlet, spread(shape), flag(allowzero, "allowzero")
        if allowzero is False and _moves_a_name(x, as_list(sizes)):
            sizes, allowzero = _spelled_out(x, as_list(sizes)), True
        target = size_list(x, sizes, "reshape")
        if allowzero is True and x.graph.opset < _FIRST_WITH_ALLOWZERO and not in_pattern(x):
            target = size_vector(x, target, "reshape")
            return emit("Reshape", _empty_like_target(x, target), target)
        return emit("Reshape", x, target, allowzero=allowzero or None)

    def flatten(self, axis: int | None = None) -> Outlet:
        """A vector of all the elements, or a matrix whose columns are the axes from `axis` on."""
        if axis is None:
            return self.reshape(-1)
        return emit("Flatten", self, axis=axis_for(self._outlet, axis))

    @atomic
    def squeeze(self, axes: Axes | Outlet | None = None) -> Outlet:
        """Without these axes of size 1, or without all of them."""
        listed = None if axes is None else axes_for(self._outlet, axes)
        return emit("Identity", self) if listed == [] else emit("Squeeze", self, axes=listed)

    @atomic
    def unsqueeze(self, axes: Axes | Outlet) -> Outlet:
        """With new axes of size 1, at these positions in the result."""
        listed = axes_for(self._outlet, axes, adding=True)
        return emit("Identity", self) if listed == [] else emit("Unsqueeze", self, axes=listed)

    def transpose(self, *axes: Axes, perm: Axes | None = None) -> Outlet:
        """The axes in another order, by default reversed."""
        if axes and perm is not None:
            raise GraphError("transpose takes its order by position or as perm, and not both.")
        order = spread(axes) if perm is None else perm
        if isinstance(order, AttrRef):
            return emit("Transpose", self, perm=order)
        listed = [] if order is None else as_ints(order, "transpose")
        return emit("Transpose", self, perm=[from_front(a, len(listed)) for a in listed] or None)

    def swap_axes(self, first: int, second: int) -> Outlet:
        """With two axes exchanged."""
        rank = rank_of(self._outlet, "swap_axes")
        order = list(range(rank))
        first, second = from_front(first, rank), from_front(second, rank)
        order[first], order[second] = second, first
        return self.transpose(order)

    swapaxes = swap_axes

    @property
    def T(self) -> Outlet:
        """With the axes reversed. Each use adds a node."""
        return self.transpose()

    @property
    def mT(self) -> Outlet:
        """With the last two axes exchanged. Each use adds a node."""
        return self.swap_axes(-1, -2)

    @atomic
    def expand(self, *shape: Sizes) -> Outlet:
        """Broadcast against a shape."""
        x = self._outlet
        target = size_vector(x, spread(shape), "expand")
        if has_operator(x, "Expand") or x.dtype is None:
            return emit("Expand", x, target)
        rank = as_int(target.shape and target.shape[0], "Before opset 8, the length of a shape")
        ones = emit("Tile", constant(x, np.ones((1,) * rank, np.float32)), target).cast(x.dtype)
        return x & ones if x.dtype == BOOL else x * ones


def _moves_a_name(x: Outlet, sizes: list[Any]) -> bool:
    """Whether a named size that came to 0 would copy another size of `x`."""
    for size, copied in zip(sizes, x.shape or (), strict=False):
        if isinstance(size, str) and dims.canonical(size) != copied and not dims.at_most(1, size):
            return True
    return False


def _spelled_out(x: Outlet, sizes: list[Any]) -> list[Any]:
    """Sizes without the 0 that copies and, where it can be worked out, without -1."""
    shape = x.shape or ()
    known: list[Dim] = []
    for axis, size in enumerate(sizes):
        if isinstance(size, int | np.integer):
            known.append(shape[axis] if size == 0 and axis < len(shape) else int(size))
            if size == 0:
                sizes[axis] = x.dim(axis) if known[-1] is None else known[-1]
        else:
            known.append(dims.canonical(size) if isinstance(size, str) else None)
    if known.count(-1) == 1:
        others = dims.product(size for size in known if size != -1)
        missing = measure(x, dims.exact_divide(dims.product(shape), others))
        sizes[known.index(-1)] = -1 if missing is None else missing
    return sizes


def _empty_like_target(x: Outlet, target: Outlet) -> Outlet:
    """The elements of `x` with an axis of 0 wherever `target` has one, for Reshape to copy."""
    rank = target.shape and target.shape[0]
    ones = [1] * rank if isinstance(rank, int) else [target * 0 + 1]
    repeats = emit("Concat", target.cast(BOOL).cast(INT64), np.array([1]), axis=0)
    return x.reshape(*ones, -1).expand(repeats)
