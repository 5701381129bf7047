"""Attention as one kernel, which never stores the scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from graphkit.ir import Outlet
from graphkit.providers.opencl.codegen.expressions import Expr
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes, blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import bind_chain, loads_of
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.ops.elementwise import widened
from graphkit.providers.opencl.ops.products.matmul import matmul
from graphkit.providers.opencl.ops.rows import softmax
from graphkit.types import FLOAT32, DType

_MAX_DEPTH = 256
_CPU_QUERY_VECTORS = 8
_CPU_FEW_QUERIES = 3
# The sizes that kernels_cl/attention/gpu.cl is written for.
_GPU_ACROSS, _GPU_KEYS, _GPU_STAGE_DEPTH = 8, 64, 32
_GPU_DOWN = 16
_GPU_ROWS = (4, 2, 1)


def attention(
    ctx: Context, q: View, k_transposed: View, v: View, scores: Expr, into: Outlet | View
) -> View:
    """softmax(`scores` of q @ k_transposed) @ v. Leading axes broadcast."""
    shape = shape_of(into)
    scores_shape = (*shape[:-1], v.shape[-2])
    if has_kernel(ctx.target, q.shape, v.shape, q.dtype, scores.dtype):
        out = into if isinstance(into, View) else ctx.destination(into)
        launch_attention(ctx, (q, k_transposed, v), scores, scores_shape, out)
        return out
    logits = matmul(ctx, q, k_transposed, ctx.empty(scores_shape, scores.dtype), scores)
    weights = softmax(ctx, logits, [len(shape) - 1], ctx.empty(scores_shape, v.dtype))
    return matmul(ctx, weights, v, into)


def has_kernel(target: Target, q: Sequence[int], v: Sequence[int], *dtypes: DType) -> bool:
    """Whether one kernel can attend over operands of these shapes and dtypes."""
    is_single = all(computed_dtype(dtype) == FLOAT32 for dtype in dtypes)
    has_room = target.family == "cpu" or bool(_gpu_rows(target, q[-1]))
    return is_single and v[-2] > 0 and max(q[-1], v[-1]) <= _MAX_DEPTH and has_room


def _gpu_rows(target: Target, depth: int) -> list[int]:
    """The queries that a work-item may take, most first, within the device's limits."""
    query_floats = round_up(depth or 1, _GPU_STAGE_DEPTH) + 4 + _GPU_KEYS + 4 + _GPU_ACROSS
    room = target.local_memory // 4 - _GPU_KEYS * (_GPU_STAGE_DEPTH + 4)
    if target.group_size < _GPU_DOWN * _GPU_ACROSS:
        return []
    return [rows for rows in _GPU_ROWS if rows * _GPU_DOWN * query_floats <= room]


def launch_attention(
    ctx: Context,
    operands: Sequence[View],
    scores: Expr,
    scores_shape: Sequence[int],
    out: View,
    nan_as_zero: bool = False,
) -> None:
    """Attend over q, k transposed and v. `scores_shape` may group the leading axes otherwise.

    With `nan_as_zero`, a query whose softmax is NaN, as when every key is masked, gives zeros.
    """
    target, (*batch, queries, value_depth) = ctx.target, out.shape
    q, k, v = (widened(ctx, x).broadcast_to((*batch, *x.shape[-2:])) for x in operands)
    q_shape, tensors = MatrixAxes.last_two(out.rank).describe(q, k, v, out)

    lanes_are_queries = target.family == "cpu" and queries > _CPU_FEW_QUERIES
    matrix = MatrixAxes.last_two(len(scores_shape))
    if lanes_are_queries:
        matrix = MatrixAxes(matrix.outer, rows=matrix.cols, cols=matrix.rows)
    loads = [view.broadcast_to(scores_shape) for view in loads_of(scores)]
    chain = bind_chain(ctx, scores, matrix, View.new(scores_shape, FLOAT32), loads, stores=False)

    quotient = "((sum) * (1.0f / (total)))"
    defines = {
        "NORMALIZED(sum, total)": f"(total > 0 ? {quotient} : FLOATS(0))"
        if nan_as_zero
        else quotient,
        **type_defines("OUT", out.dtype),
        **chain.defines,
    }

    def arguments(queries_each: int) -> tuple[list[Argument], int]:
        items = q_shape[-1] * blocks_in(queries, queries_each)
        return [*tensors, q_shape, v.shape[-2], value_depth, items, *chain.args], items

    if target.family == "gpu":
        _launch_on_gpu(ctx, q.shape[-1], value_depth, defines, arguments)
        return
    depth = max(16, 1 << (max(q.shape[-1], value_depth) - 1).bit_length())
    sizes = {"ROWS": target.tiles.attention_rows, "QUERY_VECTORS": _CPU_QUERY_VECTORS}
    many = kernel_source("attention/cpu.cl", MAX_DEPTH=depth, **sizes, **defines)
    few = kernel_source("attention/single.cl", MAX_DEPTH=depth, **defines)
    ctx.prepare(few if lanes_are_queries else many)
    args, items = arguments(_CPU_QUERY_VECTORS * target.width if lanes_are_queries else 1)
    ctx.launch_items(many if lanes_are_queries else few, args, items)


def _launch_on_gpu(
    ctx: Context,
    depth: int,
    value_depth: int,
    defines: Mapping[str, str],
    arguments: Callable[[int], tuple[list[Argument], int]],
) -> None:
    """Groups take as many queries as fit, or few if there would be too few groups."""
    sizes = {
        "DOWN": _GPU_DOWN,
        "KEY_STAGES": blocks_in(depth or 1, _GPU_STAGE_DEPTH),
        "VALUE_STAGES": blocks_in(value_depth or 1, _GPU_STAGE_DEPTH),
    }
    most = _gpu_rows(ctx.target, depth)[0]
    sources = {n: kernel_source("attention/gpu.cl", ROWS=n, **sizes, **defines) for n in (most, 1)}
    for source in sources.values():
        ctx.prepare(source)
    many, few = (arguments(rows * _GPU_DOWN)[1] for rows in (most, 1))
    rows = most if ctx.target.compute_units <= many <= few // 2 else 1
    ctx.launch(sources[rows], *arguments(rows * _GPU_DOWN), [_GPU_DOWN * _GPU_ACROSS])
