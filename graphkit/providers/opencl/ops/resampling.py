"""Pad, Resize and Upsample: operators that read each axis through a table of positions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import (
    AxisTable,
    Trait,
    array_argument,
    check_choice,
    has_trait,
    input_named,
    resize_tables,
    upsample_tables,
)
from graphkit.providers.opencl.codegen.expressions import Expr, code, result
from graphkit.providers.opencl.codegen.formulas import cast
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes
from graphkit.providers.opencl.codegen.sources import (
    STORED_TYPES,
    computed_dtype,
    mask_type,
    type_defines,
)
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    has_known_structure,
    input_of,
    known_integers,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import epilogue, launch_streaming
from graphkit.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from graphkit.types.tracing import Deferred, defer, for_each_shape

_OUTSIDE = np.iinfo(np.int32).min
_PAD_MODES = ("constant", "reflect", "edge", "wrap")


def copying_table(axis: int, positions: Array) -> AxisTable:
    """The table that copies these positions of an axis. A negative one is outside."""
    indices = np.maximum(positions, 0)[:, None]
    return AxisTable(axis, indices, np.ones(indices.shape), positions < 0)


def resample(
    ctx: Context,
    x: View,
    tables: Sequence[AxisTable] | Deferred,
    into: Outlet | View,
    filler: View | None = None,
    blends: bool = False,
) -> View:
    """`x` through the tables, with `filler` outside. Unless it `blends`, each has a single tap."""
    filler = filler or ctx.constant(np.zeros((), x.dtype))
    shape = shape_of(into)
    if not x.size:
        x, tables = filler.broadcast_to(shape), []
    matrix = MatrixAxes.innermost(shape, x.order)
    total = _blending_dtype(x.dtype) if blends else computed_dtype(x.dtype)
    groups = defer(_grouped, x.shape, x.strides, tables, (matrix.outer, matrix.rows, matrix.cols))
    offsets = ctx.constant(defer(_joined, groups, 0, INT32))
    args: list[Argument] = [x, filler, offsets.storage, _taps(groups)]
    if blends:
        args.append(ctx.constant(defer(_joined, groups, 1, total)).storage)
    value = _rounded(result(total), x.dtype) if blends else result(x.dtype)
    chain = epilogue(ctx, into, matrix.rows, matrix.cols, value, x.order)
    defines = {"BLEND": blends, "MASK_TYPE": mask_type(total)}
    types = type_defines("X", x.dtype) | type_defines("SUM", total)
    launch_streaming(ctx, "ops/resample.cl", args, chain, **defines, **types)
    return chain.out


def _grouped(
    shape: Sequence[int],
    strides: Sequence[int],
    tables: Sequence[AxisTable],
    groups: Sequence[Sequence[int]],
) -> list[tuple[Array, Array]]:
    by_axis = {table.axis: table for table in tables}
    return [_flattened(shape, strides, axes, by_axis) for axes in groups]


def _joined(groups: Sequence[tuple[Array, Array]], part: int, dtype: DType) -> Array:
    return np.concatenate([group[part].ravel() for group in groups]).astype(dtype)


@for_each_shape
def _taps(groups: Any) -> tuple[int, ...]:
    return tuple([len(offsets) for offsets, _ in groups])


def _flattened(
    shape: Sequence[int], strides: Sequence[int], axes: Sequence[int], tables: dict[int, AxisTable]
) -> tuple[Array, Array]:
    """The offsets and weights, as [taps, positions], of several axes taken as one."""
    offsets: Array = np.zeros((1, 1), np.int64)
    weights: Array = np.ones((1, 1))
    outside: Array = np.zeros(1, bool)
    for axis in axes:
        table = tables.get(axis) or copying_table(axis, np.arange(shape[axis]))
        offsets = _paired(np.add, offsets, table.indices.T * strides[axis])
        weights = _paired(np.multiply, weights, table.weights.T)
        outside = np.logical_or.outer(outside, table.outside).ravel()
    offsets[:, outside] = _OUTSIDE
    return offsets, weights


def _paired(combine: np.ufunc, first: Array, second: Array) -> Array:
    """Every tap with every tap, at every pair of positions."""
    pairs: Array = combine(first[:, None, :, None], second[None, :, None, :])
    return pairs.reshape(len(first) * len(second), -1)


def _blending_dtype(dtype: DType) -> DType:
    return computed_dtype(dtype) if dtype.kind == "f" else FLOAT64


def _rounded(value: Expr, dtype: DType) -> Expr:
    if dtype.kind in "fb":
        return cast(value, dtype)
    return code(f"CAT(CAT(convert_{STORED_TYPES[dtype]}, W), _sat_rte)({{0}})", dtype, value)


@lowers("Pad", supports=has_known_structure)
def _lower_pad(ctx: Context, node: Node) -> None:
    check_choice("mode", node.attrs.get("mode", "constant"), _PAD_MODES)
    reader = ctx.sole_consumer(output_of(node))
    if reader is not None and reader.is_op("Conv") and zeros_before(node) is not None:
        ctx.postpone(output_of(node), lambda: _pad(ctx, node))
    else:
        _pad(ctx, node)


def zeros_before(pad: Node) -> list[int] | None:
    """What a Pad adds before each axis, if it only surrounds an image with zeros."""
    shape, given = shape_of(input_of(pad)), pad.input(2)
    filler = pad.attrs.get("value", 0) if given is None else constant_number(given)
    if pad.attrs.get("mode", "constant") != "constant" or filler != 0 or 0 in shape:
        return None
    axes, pads = _padded_axes(pad), known_integers(pad, "pads")
    if any(size < 0 for size in pads) or shape_of(output_of(pad))[:2] != shape[:2]:
        return None
    before = dict(zip(axes, pads, strict=False))
    return [before.get(axis, 0) for axis in range(len(shape))]


def _padded_axes(pad: Node) -> list[int]:
    rank = len(shape_of(input_of(pad)))
    named = [axis % rank for axis in known_integers(pad, "axes")]
    return list(range(rank)) if input_named(pad, "axes") is None else named


def _pad(ctx: Context, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.input(2)
    pads, mode = known_integers(node, "pads"), node.attrs.get("mode", "constant")
    tables = defer(_padding_tables, x.shape, _padded_axes(node), pads, mode)
    if given is not None and 0 not in shape_of(given):
        filler = ctx.view(given).single_value("constant_value")
    else:
        filler = ctx.constant(np.array(node.attrs.get("value", 0), x.dtype))
    resample(ctx, x, tables, output_of(node), filler)


def _padding_tables(
    shape: Sequence[int], axes: Sequence[int], pads: Sequence[int], mode: str
) -> list[AxisTable]:
    return [
        copying_table(axis, _padded_positions(shape[axis], before, after, mode))
        for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    ]


def _padded_positions(size: int, before: int, after: int, mode: Any) -> Array:
    """Where each element of a padded axis comes from. Negative pads crop first."""
    if mode == "constant":
        positions = np.arange(-before, size + after)
        return np.where(positions < size, positions, -1)
    kept = np.arange(max(-before, 0), size + min(after, 0))
    if not kept.size:
        raise ValueError(f"mode {mode!r} has no elements to repeat")
    extended: Array = np.pad(kept, (max(before, 0), max(after, 0)), mode)
    return extended


def _can_resize(node: Node, target: Target) -> bool:
    is_exact = dtype_of(input_of(node)).kind == "f" or target.has_double or not _blends(node)
    return is_exact and has_known_structure(node, target)


def _blends(node: Node) -> bool:
    return bool(node.attrs.get("mode", "nearest") != "nearest")


@lowers("Resize", "Upsample", supports=_can_resize)
def _lower_resize(ctx: Context, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.attrs.with_defaults()
    filler = ctx.constant(np.array(given.pop("extrapolation_value", 0)).astype(x.dtype))
    if node.op_type == "Resize" and not has_trait(node.schema, Trait.OLD_MEANING):
        arrays: list[Any] = [
            None if outlet is None else outlet.value for outlet in node.inputs[1:3]
        ]
        if node.input(3) is not None:
            arrays.append(defer(np.array, known_integers(node, "sizes"), INT64))
        tables = defer(functools.partial(resize_tables, **given), x.shape, *arrays)
    else:
        scales = np.asarray(array_argument(node, "scales"), FLOAT32)
        tables = defer(upsample_tables, x.shape, scales, given["mode"])
    resample(ctx, x, tables, output_of(node), filler, _blends(node))
