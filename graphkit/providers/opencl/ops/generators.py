"""Operators whose results follow from positions or from chance."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node
from graphkit.ops import checked_axis, next_seed
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    has_known_structure,
    input_of,
    known_integers,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, epilogue, launch_streaming
from graphkit.types import BOOL, FLOAT32, INT32, INT64, Array, DType
from graphkit.types.tracing import defer

_CPU_DRAWS_EACH = 4096


def by_diagonal(
    ctx: Context, shape: Sequence[int], compare: np.ufunc, boundary: int, dtype: DType = BOOL
) -> View:
    """The matrix of `compare(column - row, boundary)`."""
    rows, cols = shape[-2:]
    values = ctx.constant(defer(_diagonals, rows, cols, compare, boundary, dtype))
    return View(values.storage, dtype, (rows, cols), (-1, 1), rows - 1)


def _diagonals(rows: int, cols: int, compare: np.ufunc, boundary: int, dtype: DType) -> Array:
    return np.asarray(compare(np.arange(1 - rows, cols), boundary), dtype)


@lowers("Trilu", supports=has_known_structure)
def _lower_triangle(ctx: Context, node: Node) -> None:
    x = ctx.view(input_of(node))
    (boundary,) = known_integers(node, "k") or [0]
    is_kept = np.greater_equal if node.attrs.get("upper", 1) else np.less_equal
    mask = load(by_diagonal(ctx, x.shape, is_kept, boundary))
    compute(ctx, apply("Where", mask, load(x), scalar(0, x.dtype)), output_of(node))


@lowers("EyeLike")
def _lower_eye(ctx: Context, node: Node) -> None:
    outlet, diagonal = output_of(node), node.attrs.get("k", 0)
    ctx.bind(outlet, by_diagonal(ctx, shape_of(outlet), np.equal, diagonal, dtype_of(outlet)))


@lowers("ConstantOfShape")
def _lower_constant_of_shape(ctx: Context, node: Node) -> None:
    outlet = output_of(node)
    value = ctx.constant(np.asarray(node.attrs.get("value", 0), dtype_of(outlet)))
    ctx.bind(outlet, value.single_value("value").broadcast_to(shape_of(outlet)))


@lowers("Range")
def _lower_range(ctx: Context, node: Node) -> None:
    outlet = output_of(node)
    dtype = computed_dtype(dtype_of(outlet))
    start, delta = (load(ctx.view(input_of(node, n)).single_value("a bound")) for n in (0, 2))
    value = apply("Add", apply("Mul", cast(result(INT32), dtype), delta), start)
    chain = epilogue(ctx, outlet, (), [0], cast(value, dtype_of(outlet)))
    launch_streaming(ctx, "ops/count.cl", [], chain)


@lowers("OneHot")
def _lower_one_hot(ctx: Context, node: Node) -> None:
    indices, values = ctx.view(input_of(node)), ctx.view(input_of(node, 2))
    outlet = output_of(node)
    shape = shape_of(outlet)
    axis = checked_axis(node.attrs.get("axis", -1), len(shape))
    if values.shape != (2,):
        raise ValueError(f"values must have shape [2], not {list(values.shape)}")
    off, on = (load(values.sliced(0, n, 1)) for n in (0, 1))
    index = cast(load(indices.regrouped((*shape[:axis], 1, *shape[axis + 1 :]))), INT64)
    index = code("{0} < #0 ? {0} + {1} : {0}", INT64, index, scalar(shape[axis], INT64))
    classes = np.arange(shape[axis], dtype=INT64).reshape(-1, *[1] * (indices.rank - axis))
    is_on = apply("Equal", index, load(ctx.constant(classes)))
    compute(ctx, apply("Where", is_on, on, off), outlet)


def _is_unseeded(node: Node, target: Target) -> bool:
    """A seed promises numpy's sequence of numbers, which only numpy gives."""
    return "seed" not in node.attrs


def _draws(ctx: Context, shape: tuple[int, ...], normal: bool) -> Expr:
    """Numbers that are new at each run."""
    state = ctx.constant(next_seed().generate_state(1, np.uint64))
    out, size = ctx.empty(shape, FLOAT32), math.prod(shape)
    run = _CPU_DRAWS_EACH if ctx.target.family == "cpu" else ctx.target.width
    source = kernel_source("ops/random.cl", NORMAL=normal, RUN=run)
    ctx.launch_items(source, [state.storage, size, out.storage, False], blocks_in(size, run))
    ctx.launch_items(source, [state.storage, size, out.storage, True], 1)
    return load(out)


@lowers(
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", supports=_is_unseeded
)
def _lower_random(ctx: Context, node: Node) -> None:
    outlet, given = output_of(node), node.attrs.with_defaults()
    normal, dtype = "Normal" in node.op_type, computed_dtype(dtype_of(outlet))
    start = given["mean"] if normal else given["low"]
    spread = given["scale"] if normal else given["high"] - start
    value = apply("Mul", cast(_draws(ctx, shape_of(outlet), normal), dtype), scalar(spread, dtype))
    compute(ctx, cast(apply("Add", value, scalar(start, dtype)), dtype_of(outlet)), outlet)


@lowers("Bernoulli", supports=_is_unseeded)
def _lower_bernoulli(ctx: Context, node: Node) -> None:
    chance, outlet = ctx.view(input_of(node)), output_of(node)
    hits = apply("Less", _draws(ctx, chance.shape, normal=False), cast(load(chance), FLOAT32))
    compute(ctx, cast(hits, dtype_of(outlet)), outlet)
