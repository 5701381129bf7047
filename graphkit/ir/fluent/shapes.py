"""Reading shapes, changing them, and changing element types."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Sizes,
    as_int,
    as_ints,
    axes_for,
    axis_for,
    flag,
    from_front,
    rank_of,
    size_list,
    size_vector,
    spread,
)
from graphkit.ir.fluent.base import OutletMixin, atomic, constant, in_pattern, is_outlet
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.ops import AttrRef
from graphkit.types import BOOL, Array, DTypeLike, as_dtype, dtype_code

_FIRST_WITH_SHAPE_RANGE = 15


class Shapes(OutletMixin):
    """A size may be a number, an integer outlet, or the name of one of this value's dimensions."""

    __slots__ = ()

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
        """The elements in another shape. -1 is worked out; 0 keeps a size, unless `allowzero`."""
        target = size_list(self._outlet, spread(shape), "reshape")
        return emit("Reshape", self, target, allowzero=flag(allowzero, "allowzero") or None)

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
