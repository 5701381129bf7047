"""Reductions, running sums and ranking along axes."""

from __future__ import annotations

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Size,
    as_int,
    axes_for,
    axis_for,
    flag,
    from_front,
    rank_of,
    size_list,
)
from graphkit.ir.fluent.base import OutletMixin, atomic, holds_bools, holds_floats, is_outlet
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.emit import emit, emit_many, has_operator, takes
from graphkit.types import BOOL, INT64

_FIRST_WITH_SMALLEST = 11
_FRACTIONAL = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")


class Reductions(OutletMixin):
    """`reduce_*` and `arg_*` keep the reduced axes, as ONNX does; numpy's names drop them.

    `axes=None` reduces every axis, and an empty list none.
    """

    __slots__ = ()

    def reduce_sum(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The sum. That of bools counts the true ones."""
        return _reduce(self._outlet, "ReduceSum", axes, keepdims)

    def reduce_mean(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The mean."""
        return _reduce(self._outlet, "ReduceMean", axes, keepdims)

    def reduce_max(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The largest element."""
        return _reduce(self._outlet, "ReduceMax", axes, keepdims)

    def reduce_min(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The smallest element."""
        return _reduce(self._outlet, "ReduceMin", axes, keepdims)

    def reduce_prod(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The product."""
        return _reduce(self._outlet, "ReduceProd", axes, keepdims)

    def reduce_l1(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The sum of absolute values."""
        return _reduce(self._outlet, "ReduceL1", axes, keepdims)

    def reduce_l2(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The Euclidean norm."""
        return _reduce(self._outlet, "ReduceL2", axes, keepdims)

    def reduce_sum_square(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The sum of squares."""
        return _reduce(self._outlet, "ReduceSumSquare", axes, keepdims)

    def reduce_log_sum(self, axes: Axes | Outlet | None = None, keepdims: bool = True) -> Outlet:
        """The logarithm of the sum."""
        return _reduce(self._outlet, "ReduceLogSum", axes, keepdims)

    def reduce_log_sum_exp(
        self, axes: Axes | Outlet | None = None, keepdims: bool = True
    ) -> Outlet:
        """The logarithm of the sum of exponentials."""
        return _reduce(self._outlet, "ReduceLogSumExp", axes, keepdims)

    def sum(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `sum`."""
        return self.reduce_sum(_plain_axes(axis, "add"), keepdims)

    def mean(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `mean`."""
        return self.reduce_mean(_plain_axes(axis, "add"), keepdims)

    def prod(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `prod`."""
        return self.reduce_prod(_plain_axes(axis, "mul"), keepdims)

    def max(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `max`. For the larger of two values, see `maximum`."""
        return self.reduce_max(_plain_axes(axis, "maximum"), keepdims)

    def min(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `min`. For the smaller of two values, see `minimum`."""
        return self.reduce_min(_plain_axes(axis, "minimum"), keepdims)

    @atomic
    def var(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """The population variance."""
        return (self._outlet - self.mean(axis, keepdims=True)).square().mean(axis, keepdims)

    @atomic
    def std(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """The population standard deviation."""
        return self.var(axis, keepdims).sqrt()

    @atomic
    def any(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """Whether any element is true, or not zero."""
        return self._outlet.cast(BOOL).sum(axis, keepdims).cast(BOOL)

    @atomic
    def all(self, axis: Axes | None = None, keepdims: bool = False) -> Outlet:
        """Whether every element is true, or not zero."""
        return ~(~self._outlet.cast(BOOL)).any(axis, keepdims)

    def arg_max(
        self, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Outlet:
        """The index of the largest element along an axis, with ONNX's defaults."""
        return _locate(self._outlet, "ArgMax", axis, keepdims, select_last_index)

    def arg_min(
        self, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Outlet:
        """The index of the smallest element along an axis, with ONNX's defaults."""
        return _locate(self._outlet, "ArgMin", axis, keepdims, select_last_index)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `argmax`: with no axis, an index into the flattened elements."""
        return _locate(self._outlet, "ArgMax", axis, keepdims, last=False)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Outlet:
        """numpy's `argmin`: with no axis, an index into the flattened elements."""
        return _locate(self._outlet, "ArgMin", axis, keepdims, last=False)

    @atomic
    def cumsum(
        self, axis: int | None = None, *, exclusive: bool = False, reverse: bool = False
    ) -> Outlet:
        """The running sum along an axis, or along the flattened elements."""
        exclusive, reverse = flag(exclusive, "exclusive"), flag(reverse, "reverse")
        x = _countable(self._outlet)
        x, axis = (x.flatten(), 0) if axis is None else (x, as_int(axis, "axis"))
        if has_operator(x, "CumSum"):
            return emit("CumSum", x, axis, exclusive=exclusive or None, reverse=reverse or None)
        rank = rank_of(x, "cumsum")
        axis = from_front(axis, rank)
        index = positions(x.dim(axis))
        term, total = (
            index.unsqueeze(range(1, rank - axis)),
            index.unsqueeze(range(1, rank - axis + 1)),
        )
        earlier, later = (total, term) if reverse else (term, total)
        counted = earlier < later if exclusive else earlier <= later
        return counted.where(x.unsqueeze(axis), 0).sum(axis + 1)

    cum_sum = cumsum

    @atomic
    def top_k(self, k: Size, axis: int = -1, largest: bool = True) -> tuple[Outlet, Outlet]:
        """The `k` largest or smallest elements along an axis, in order, and their indices."""
        x, largest = self._outlet, flag(largest, "largest")
        if not largest and x.graph.opset < _FIRST_WITH_SMALLEST:
            values, indices = (-x if holds_floats(x) else ~x).top_k(k, axis)
            return (-values if holds_floats(x) else ~values), indices
        count = k if not takes(x, "TopK", "k") else size_list(x, [k], "top_k")
        options = {"k": count, "axis": axis_for(x, axis), "largest": largest}
        if largest is True:
            del options["largest"]
        values, indices = emit_many("TopK", [x], options, 2)
        return values, indices


@atomic
def _reduce(x: Outlet, op_type: str, axes: Axes | Outlet | None, keepdims: bool) -> Outlet:
    keepdims = flag(keepdims, "keepdims")
    if op_type in _FRACTIONAL and x.dtype is not None and not holds_floats(x):
        raise GraphError(
            f"{op_type} of {x.name!r}, which is {x.type}, would be rounded. "
            "Convert it first, as in .cast('float')."
        )
    if op_type in ("ReduceSum", "ReduceProd"):
        x = _countable(x)
    listed = None if axes is None else axes_for(x, axes)
    if listed == []:
        return emit(op_type, x.unsqueeze(0), axes=[0], keepdims=0)
    if is_outlet(listed):
        return emit(op_type, x, axes=listed, keepdims=keepdims, noop_with_empty_axes=1)
    return emit(op_type, x, axes=listed, keepdims=keepdims)


@atomic
def _locate(x: Outlet, op_type: str, axis: int | None, keepdims: bool, last: bool) -> Outlet:
    keepdims, last = flag(keepdims, "keepdims"), flag(last, "select_last_index")
    if holds_bools(x):
        x = x.cast("int32")
    if axis is not None:
        return emit(
            op_type, x, axis=axis_for(x, axis), keepdims=keepdims, select_last_index=last or None
        )
    index = emit(op_type, x.flatten(), axis=0, keepdims=0)
    return index.reshape([1] * rank_of(x, "keepdims")) if keepdims else index


def _countable(x: Outlet) -> Outlet:
    return x.cast(INT64) if holds_bools(x) else x


def _plain_axes(axis: Axes | None, elementwise: str) -> Axes | None:
    if is_outlet(axis):
        raise GraphError(
            f"This reduces along an axis. To combine two values, write x.{elementwise}(y)."
        )
    return axis
