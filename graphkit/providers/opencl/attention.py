"""Attention as one kernel, which never stores the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphkit.providers.opencl.chains import bind_chain, loads_of
from graphkit.providers.opencl.elementwise import widened
from graphkit.providers.opencl.expressions import Expr
from graphkit.providers.opencl.frames import Frame, blocks_in
from graphkit.providers.opencl.lowering import Lowering
from graphkit.providers.opencl.matmul import matmul
from graphkit.providers.opencl.nodes import shape_of
from graphkit.providers.opencl.rows import softmax
from graphkit.providers.opencl.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.targets import Target
from graphkit.providers.opencl.views import View
from graphkit.types import FLOAT32, DType

if TYPE_CHECKING:
    from graphkit.ir import Outlet

_CPU_MAX_DEPTH = 256
_CPU_QUERY_VECTORS = 8
_CPU_FEW_QUERIES = 3
_GPU_MAX_DEPTH = 128
_GPU_KEY_BLOCK = 16
_GPU_TEAM = 64


def attention(
    ctx: Lowering, q: View, k_transposed: View, v: View, scores: Expr, into: Outlet | View
) -> View:
    """softmax(`scores` of q @ k_transposed) @ v. Leading axes broadcast."""
    shape = into.shape if isinstance(into, View) else shape_of(into)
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
    most = _CPU_MAX_DEPTH if target.family == "cpu" else _GPU_MAX_DEPTH
    is_single = all(computed_dtype(dtype) == FLOAT32 for dtype in dtypes)
    return is_single and v[-2] > 0 and max(q[-1], v[-1]) <= most


def launch_attention(
    ctx: Lowering,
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
    q_shape, tensors = Frame.matrices(out.rank).describe(q, k, v, out)

    lanes_are_queries = target.family == "cpu" and queries > _CPU_FEW_QUERIES
    frame = Frame.matrices(len(scores_shape))
    if lanes_are_queries:
        frame = Frame(frame.outer, rows=frame.cols, cols=frame.rows)
    loads = [view.broadcast_to(scores_shape) for view in loads_of(scores)]
    chain = bind_chain(ctx, scores, frame, View.new(scores_shape, FLOAT32), loads, stores=False)

    quotient = "((sum) * (1.0f / (total)))"
    defines = {
        "MAX_DEPTH": max(16, 1 << (max(q.shape[-1], value_depth) - 1).bit_length()),
        "NORMALIZED(sum, total)": f"(total > 0 ? {quotient} : FLOATS(0))"
        if nan_as_zero
        else quotient,
        **type_defines("OUT", out.dtype),
        **chain.defines,
    }
    team = min(target.group_size, _GPU_TEAM)
    queries_each = _CPU_QUERY_VECTORS * target.width if lanes_are_queries else team
    items = q_shape[-1] * blocks_in(queries, queries_each)
    args = [*tensors, q_shape, v.shape[-2], value_depth, items, *chain.args]
    if target.family == "gpu":
        source = kernel_source("attention/gpu.cl", TEAM=team, KEY_BLOCK=_GPU_KEY_BLOCK, **defines)
        ctx.launch(source, args, items, (team,))
        return
    sizes = {"ROWS": target.tiles.attention_rows, "QUERY_VECTORS": _CPU_QUERY_VECTORS}
    many = kernel_source("attention/cpu.cl", **sizes, **defines)
    few = kernel_source("attention/single.cl", **defines)
    ctx.prepare(few if lanes_are_queries else many)
    ctx.launch_items(many if lanes_are_queries else few, args, items)
