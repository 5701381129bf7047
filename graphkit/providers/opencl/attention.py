"""Attention as one kernel, and its recognition in MatMul, elementwise nodes, Softmax and MatMul."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphkit.providers.opencl.absorption import chain_expression, following_nodes
from graphkit.providers.opencl.chains import bind_chain, loads_of
from graphkit.providers.opencl.elementwise import widened
from graphkit.providers.opencl.expressions import Expr, result
from graphkit.providers.opencl.frames import Frame, blocks_in
from graphkit.providers.opencl.lowering import Lowering
from graphkit.providers.opencl.matmul import matmul
from graphkit.providers.opencl.nodes import dtype_of, input_of, is_op, output_of, shape_of
from graphkit.providers.opencl.registry import Fusion, fuses
from graphkit.providers.opencl.rows import softmax, softmax_axes
from graphkit.providers.opencl.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.targets import Target
from graphkit.providers.opencl.views import View
from graphkit.types import FLOAT32, DType

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet

_CPU_MAX_DEPTH = 256
_CPU_QUERY_VECTORS = 8
_GPU_MAX_DEPTH = 128
_GPU_KEY_BLOCK = 16
_GPU_TEAM = 64


def attention(
    ctx: Lowering, q: View, k_transposed: View, v: View, scores: Expr, into: Outlet | View
) -> View:
    """softmax(`scores` of q @ k_transposed) @ v. Leading axes broadcast."""
    shape = into.shape if isinstance(into, View) else shape_of(into)
    batch, (queries, value_depth), (depth, keys) = shape[:-2], shape[-2:], k_transposed.shape[-2:]
    scores_shape = (*batch, queries, keys)
    if not keys or not _has_kernel(ctx.target, q.dtype, scores.dtype, max(depth, value_depth)):
        logits = matmul(ctx, q, k_transposed, ctx.empty(scores_shape, scores.dtype), scores)
        weights = softmax(ctx, logits, [len(batch) + 1], ctx.empty(scores_shape, v.dtype))
        return matmul(ctx, weights, v, into)

    target, frame = ctx.target, Frame.matrices(len(shape))
    q, k, v = (widened(ctx, x).broadcast_to((*batch, *x.shape[-2:])) for x in (q, k_transposed, v))
    out = into if isinstance(into, View) else ctx.destination(into)
    q_shape, operands = frame.describe(q, k, v, out)
    loads = [view.broadcast_to(scores_shape) for view in loads_of(scores)]
    if target.family == "cpu":
        frame = Frame(frame.outer, rows=frame.cols, cols=frame.rows)
    chain = bind_chain(ctx, scores, frame, View.new(scores_shape, FLOAT32), loads, stores=False)
    padded_depth = max(16, 1 << (max(depth, value_depth) - 1).bit_length())
    defines = {"MAX_DEPTH": padded_depth, **type_defines("OUT", out.dtype), **chain.defines}
    team = min(target.group_size, _GPU_TEAM)
    block = _CPU_QUERY_VECTORS * target.width if target.family == "cpu" else team
    items = q_shape[-1] * blocks_in(queries, block)
    args = [*operands, q_shape, keys, value_depth, items, *chain.args]
    if target.family == "cpu":
        sizes = {"ROWS": target.tiles.attention_rows, "QUERY_VECTORS": _CPU_QUERY_VECTORS}
        ctx.launch_items(kernel_source("attention/cpu.cl", **sizes, **defines), args, items)
    else:
        sizes = {"TEAM": team, "KEY_BLOCK": _GPU_KEY_BLOCK}
        ctx.launch(kernel_source("attention/gpu.cl", **sizes, **defines), args, items, (team,))
    return out


def _has_kernel(target: Target, operands: DType, scores: DType, depth: int) -> bool:
    most = _CPU_MAX_DEPTH if target.family == "cpu" else _GPU_MAX_DEPTH
    return computed_dtype(operands) == computed_dtype(scores) == FLOAT32 and depth <= most


@fuses("MatMul")
def _find_attention(product: Node, ctx: Lowering) -> Fusion | None:
    q, k, logits = input_of(product), input_of(product, 1), output_of(product)
    if k.tensor is not None:
        return None
    between = following_nodes(ctx, logits, is_ready=lambda outlet: True)
    scores = output_of(between[-1]) if between else logits
    normalizer = ctx.sole_consumer(scores)
    if normalizer is None or not is_op(normalizer, "Softmax"):
        return None
    tail = _until_product(ctx, output_of(normalizer))
    if not tail or list(softmax_axes(normalizer)) != [len(shape_of(scores)) - 1]:
        return None
    v, mixed = input_of(tail[-1], 1), output_of(tail[-1])
    if min(len(shape_of(outlet)) for outlet in (q, k, v)) < 2 or not np.prod(shape_of(mixed)):
        return None
    depth = max(shape_of(q)[-1], shape_of(v)[-1])
    if dtype_of(q) != dtype_of(v) or not _has_kernel(
        ctx.target, dtype_of(q), dtype_of(scores), depth
    ):
        return None

    def emit(ctx: Lowering) -> None:
        value = chain_expression(ctx, between, {logits: result(dtype_of(logits))})
        attention(ctx, ctx.view(q), ctx.view(k), ctx.view(v), value, mixed)

    return Fusion([product, *between, normalizer, *tail], emit)


def _until_product(ctx: Lowering, weights: Outlet) -> list[Node]:
    """The MatMul that has `weights` on its left, after any nodes that leave them as they are."""
    passed = []
    while (node := ctx.sole_consumer(weights)) is not None and node.inputs[0] is weights:
        passed.append(node)
        if is_op(node, "MatMul"):
            return passed if node.inputs[1] is not weights else []
        is_same_cast = is_op(node, "Cast") and dtype_of(output_of(node)) == dtype_of(weights)
        if not is_same_cast and not is_op(node, "Identity", "Dropout"):
            break
        weights = output_of(node)
    return []
