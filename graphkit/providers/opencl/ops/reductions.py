"""The Reduce operators, and LpNormalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node
from graphkit.ops import integers_argument
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    has_constant_structure,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute
from graphkit.providers.opencl.ops.reducer import Reducer, empty_statistic, reduce
from graphkit.types import FLOAT64, INT64, DType

_NEED_REALS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare", "ReduceL2", "ReduceLogSum")


def _supports(node: Node, target: Target) -> bool:
    is_real = dtype_of(input_of(node)).kind == "f"
    is_exact = is_real or target.has_double or node.op_type not in _NEED_REALS
    return is_exact and has_constant_structure(node, target)


def _axes(node: Node) -> Sequence[int]:
    rank = len(shape_of(input_of(node)))
    named = sorted({axis % rank for axis in integers_argument(node, "axes") or ()})
    return named if named or node.attrs.get("noop_with_empty_axes") else range(rank)


def _total_dtype(op_type: str, dtype: DType) -> DType:
    if dtype.kind == "f":
        return computed_dtype(dtype)
    if op_type in _NEED_REALS:
        return FLOAT64
    return np.dtype(np.uint64) if dtype.kind == "u" else INT64


def _reducer(op_type: str, dtype: DType) -> Reducer:
    if op_type in ("ReduceMax", "ReduceMin"):
        return Reducer.extreme(computed_dtype(dtype), largest=op_type == "ReduceMax")
    total = _total_dtype(op_type, dtype)
    if op_type == "ReduceProd":
        return Reducer(total, "a * b", "1")
    if op_type == "ReduceL1":
        return Reducer(total, term="x < (SUM_VECTOR)(0) ? -x : x")
    return Reducer(total, term="x * x" if op_type in ("ReduceL2", "ReduceSumSquare") else "x")


def _finished(op_type: str, total: Expr, count: int) -> Expr:
    if op_type == "ReduceMean":
        divisor = count if total.dtype.kind == "f" else max(count, 1)
        return code("{0} / {1}", total.dtype, total, scalar(divisor, total.dtype))
    if op_type == "ReduceL2":
        return apply("Sqrt", total)
    return apply("Log", total) if op_type == "ReduceLogSum" else total


@lowers(*_SUMS, "ReduceProd", "ReduceMax", "ReduceMin", supports=_supports)
def _lower_reduction(ctx: Context, node: Node) -> None:
    x, axes = ctx.view(input_of(node)), _axes(node)
    reducer = _reducer(node.op_type, x.dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    value = cast(_finished(node.op_type, result(reducer.dtype), count), x.dtype)
    reduce(ctx, x, axes, reducer, output_of(node), value)


@lowers("ReduceLogSumExp", supports=_supports)
def _lower_log_sum_exp(ctx: Context, node: Node) -> None:
    x, axes, outlet = ctx.view(input_of(node)), _axes(node), output_of(node)
    real = _total_dtype(node.op_type, x.dtype)
    finite = code("isfinite({0}) ? {0} : #0", real, result(real))
    peak = empty_statistic(ctx, x, axes, real)
    reduce(ctx, x, axes, Reducer.extreme(real, largest=True), peak, finite)
    terms = ctx.empty(x.shape, real, x.order)
    compute(ctx, apply("Exp", apply("Sub", cast(load(x), real), load(peak))), terms)
    value = apply("Add", apply("Log", result(real)), load(peak.regrouped(shape_of(outlet))))
    reduce(ctx, terms, axes, Reducer(real), outlet, cast(value, x.dtype))


@lowers("LpNormalization", supports=lambda node, target: node.attrs.get("p", 2) in (1, 2))
def _lower_lp_normalization(ctx: Context, node: Node) -> None:
    x = ctx.view(input_of(node))
    axes, op_type = [node.attrs.get("axis", -1) % x.rank], f"ReduceL{node.attrs.get('p', 2)}"
    reducer = _reducer(op_type, x.dtype)
    real = reducer.dtype
    norm = empty_statistic(ctx, x, axes, real)
    reduce(ctx, x, axes, reducer, norm, _finished(op_type, result(real), 0))
    value = code("{1} == #0 ? #0 : {0} / {1}", real, load(x), load(norm))
    compute(ctx, cast(value, x.dtype), output_of(node))
