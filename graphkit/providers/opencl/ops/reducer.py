"""One kernel that totals a view over any of its axes."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.ir import Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, result
from graphkit.providers.opencl.codegen.matrix_stacks import MAX_OUTER_AXES, MatrixAxes, blocks_in
from graphkit.providers.opencl.codegen.sources import kernel_source, scalar_type, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View, merge_axes
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.ops.elementwise import copied, epilogue, prepare_copy
from graphkit.types import DType, extremes_of
from graphkit.types.tracing import for_each_shape

_CPU_LOADS_EACH = 4096
_GPU_LOADS_EACH = 16
_GROUPS_PER_UNIT = 8
_NEIGHBOURS = 16


@attrs.frozen
class Reducer:
    """How terms of `dtype` are totalled, as vector code: `combine` of a and b, `term` of x."""

    dtype: DType
    combine: str = "a + b"
    identity: str = "0"
    term: str = "x"

    @classmethod
    def extreme(cls, dtype: DType, largest: bool) -> Reducer:
        """The maximum or the minimum, which is NaN if any term is."""
        if dtype.kind == "f":
            combine = f"(a {'>' if largest else '<'} b || a != a) ? a : b"
            return cls(dtype, combine, "-INFINITY" if largest else "INFINITY")
        bottom, top = (str(int(end)) for end in extremes_of(dtype))
        return cls(dtype, "max(a, b)", bottom) if largest else cls(dtype, "min(a, b)", top)

    @property
    def defines(self) -> dict[str, str]:
        """The macros that reduce.cl needs."""
        return {
            **type_defines("SUM", self.dtype),
            "LANE_TYPE": scalar_type(np.dtype(f"u{self.dtype.itemsize}")),
            "COMBINE(a, b)": f"({self.combine})",
            "IDENTITY": f"((SUM_VECTOR)({self.identity}))",
            "MAP(x)": f"({self.term})",
        }


def reduce(
    ctx: Context,
    x: View,
    axes: Sequence[int],
    reducer: Reducer,
    into: Outlet | View,
    value: Expr | None = None,
) -> View:
    """`value` of the totals over `axes`, which `into` either lacks or keeps with size one."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    if x.rank > MAX_OUTER_AXES + 1:
        prepare_copy(ctx, x.dtype)
        if max(len(merge_axes([x], group)) for group in (kept, axes)) > MAX_OUTER_AXES:
            x = copied(ctx, x, [*kept, *axes])
    # The lanes run along the kept axis that is nearest to being contiguous.
    cols = [axis for axis in x.order if axis in kept and x.shape[axis] > 1][-1:]
    outer = tuple(axis for axis in kept if axis not in cols)
    shape, operands = MatrixAxes(outer, (), tuple(cols)).describe(x)
    inner_shape, inner_layout = _describe_terms(x, axes)

    keeps_axes = len(shape_of(into)) == x.rank
    out_cols = cols if keeps_axes else [kept.index(axis) for axis in cols]
    chain = epilogue(ctx, into, (), out_cols, value or result(reducer.dtype))

    width = ctx.target.width
    length, lines = inner_shape[-2:]
    is_nearer = not cols or abs(inner_layout[-2]) < abs(x.strides[cols[0]])
    along, loads = _loading(is_nearer, shape[-2], length, lines, width)
    items = shape[-1] * blocks_in(shape[-2], width)
    sharers, parts = _sharing(ctx.target, items, loads, along)
    partials = ctx.empty((items * parts if parts > 1 else 1, width), reducer.dtype)
    source = kernel_source(
        "ops/reduce.cl", **type_defines("X", x.dtype), **reducer.defines, **chain.defines
    )
    args: list[Argument] = [*operands, shape, inner_layout, inner_shape, along, sharers, loads]
    for merges, count in enumerate([items * parts, items] if parts > 1 else [items]):
        stage: list[Argument] = [parts, merges, partials.storage, count]
        ctx.launch_teams(source, [*args, *stage, *chain.args], count * sharers)
    return chain.out


def empty_statistic(ctx: Context, x: View, axes: Sequence[int], dtype: DType) -> View:
    """Memory for one value over `axes`, which broadcasts against `x`."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return ctx.empty(shape, dtype, x.order)


def _describe_terms(x: View, axes: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and layout of the reduced axes, in the order in which they lie in memory."""
    ordered = [axis for axis in x.order if axis in axes]
    *lines, cols = merge_axes([x], ordered) or [[]]
    matrix = MatrixAxes(tuple(axis for run in lines for axis in run), (), tuple(cols))
    shape, (_, layout) = matrix.describe(attrs.evolve(x, offset=0))
    assert isinstance(layout, tuple)
    return shape, layout


@for_each_shape
def _loading(is_nearer: bool, columns: int, length: int, lines: int, width: int) -> tuple[int, int]:
    """Whether the lanes run along the terms rather than the columns, and an item's loads."""
    along = (is_nearer or columns < width) and length >= min(width, columns)
    return int(along), lines * blocks_in(length, width if along else 1)


@for_each_shape
def _sharing(target: Target, items: int, loads: int, along: int) -> tuple[int, int]:
    """How many work-items of a group share an item's loads, and how many groups do."""
    wanted = target.compute_units * _GROUPS_PER_UNIT
    sharers = 1
    while 2 * sharers <= min(target.group_size, loads):
        is_busy = items * sharers >= wanted * target.group_size
        # Enough neighbouring work-items must read neighbouring memory.
        if along and is_busy and sharers >= _NEIGHBOURS:
            break
        if not along and (is_busy or target.group_size <= sharers * min(items, _NEIGHBOURS)):
            break
        sharers *= 2
    groups = max(blocks_in(items * sharers, target.group_size), 1)
    each = _CPU_LOADS_EACH if target.family == "cpu" else _GPU_LOADS_EACH
    return sharers, max(min(wanted // groups, loads // (sharers * each)), 1)
