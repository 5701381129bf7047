"""Runs attention that is spelled out in MatMul, elementwise nodes and Softmax as one kernel."""

from __future__ import annotations

import functools

from graphkit.edit.idioms.attention import Attention, Run, attention_from, scaling
from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.epilogues import (
    chain_expression,
    following_nodes,
    loaded_by,
)
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.attention import has_kernel, launch_attention

_LEAST_FACTOR = 2**-10


@fuses("MatMul")
def _find_attention(product: Node, ctx: Context) -> Fusion | None:
    q, k, logits = input_of(product), input_of(product, 1), output_of(product)
    if k.tensor is not None or min(len(shape_of(q)), len(shape_of(k))) < 2:
        return None
    found = attention_from(product, functools.partial(_scoring_nodes, ctx))
    if found is None:
        return None
    v, mixed = input_of(found.nodes[-1], 1), found.end
    if len(shape_of(v)) < 2 or 0 in shape_of(mixed):
        return None
    if not has_kernel(ctx.target, shape_of(q), shape_of(v), dtype_of(q), dtype_of(mixed)):
        return None
    scores_shape = _scores_shape(found, shape_of(logits))
    if scores_shape is None:
        return None

    (queries, q_factor), (keys, k_factor) = _unscaled(ctx, q), _unscaled(ctx, k)
    scalings = {
        x.producer: None for x, bare in [(q, queries), (k, keys)] if x.producer and x is not bare
    }

    def emit(ctx: Context) -> None:
        value = result(dtype_of(logits))
        if scalings:
            value = apply("Mul", value, scalar(q_factor * k_factor, value.dtype))
        for start, run in found.runs:
            value = chain_expression(ctx, run, {start: value})
        operands = [ctx.view(outlet) for outlet in (queries, keys, v)]
        out = ctx.destination(mixed)
        launch_attention(ctx, operands, value, scores_shape, out, found.nan_as_zero)

    return Fusion([*scalings, *found.nodes], emit)


def _scoring_nodes(ctx: Context, scores: Outlet, earlier: list[Run]) -> list[Node]:
    tensors = sum(len(loaded_by(start, run)) for start, run in earlier)
    return following_nodes(ctx, scores, lambda outlet: True, tensors)


def _unscaled(ctx: Context, value: Outlet) -> tuple[Outlet, float]:
    """Queries or keys as a value times a factor that the kernel can apply to the scores."""
    is_free = value.producer and not ctx.is_taken(value.producer) and ctx.sole_consumer(value)
    scaled = scaling(value) if is_free and ctx.math_shortcuts else None
    # Another factor might be there to keep the product in range.
    return scaled if scaled and _LEAST_FACTOR <= scaled[1] <= 1 else (value, 1.0)


def _scores_shape(found: Attention, logits: tuple[int, ...]) -> tuple[int, ...] | None:
    """The one shape against which all the masks broadcast, if there is one."""
    whole = (*shape_of(found.end)[:-1], logits[-1])
    if not any(node.is_op("Reshape") for node in found.nodes):
        return whole
    shapes = {shape_of(start) for start, run in found.runs if loaded_by(start, run)}
    # The kernel finds a head's operands and its masks by the same number.
    if whole != logits or shape_of(input_of(found.nodes[-1])) != logits or len(shapes) > 1:
        return None
    return shapes.pop() if shapes else whole
