"""Runs attention that is spelled out in MatMul, elementwise nodes and Softmax as one kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphkit.edit.idioms.attention import Attention, Run, attention_from, is_rising, scaling
from graphkit.edit.idioms.heads import untransposed
from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.fusions.decoding import Step
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.epilogues import (
    chain_expression,
    following_nodes,
    loaded_by,
)
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.attention.extension import Extension
from graphkit.providers.opencl.ops.attention.launch import (
    Scoring,
    Zeros,
    attend,
    attend_by_head,
    has_kernel,
)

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
    if len(shape_of(v)) < 2 or 0 in shape_of(mixed) or 0 in shape_of(v):
        return None
    if not has_kernel(ctx.target, shape_of(q)[-1], shape_of(v)[-1], dtype_of(q), dtype_of(mixed)):
        return None
    scores_shape = _scores_shape(found, shape_of(logits))
    if scores_shape is None:
        return None

    (queries, q_factor), (keys, k_factor) = _unscaled(ctx, q), _unscaled(ctx, k)
    scalings = {
        x.producer: None for x, bare in [(q, queries), (k, keys)] if x.producer and x is not bare
    }

    def scoring() -> Scoring:
        value = result(dtype_of(logits))
        if scalings:
            value = apply("Mul", value, scalar(q_factor * k_factor, value.dtype))
        for start, run in found.runs:
            value = chain_expression(ctx, run, {start: value})
        zeros = Zeros.UNDEFINED if found.nan_as_zero else Zeros.NONE
        return Scoring(value, scores_shape, zeros, all(map(is_rising, found.runs)))

    def emit(ctx: Context) -> None:
        operands = [ctx.view(outlet) for outlet in (queries, keys, v)]
        attend(ctx, operands, scoring(), ctx.destination(mixed))

    def by_head(given: Sequence[View] | Extension) -> None:
        attend_by_head(ctx, given, scoring(), ctx.destination(mixed))

    nodes = [*scalings, *found.nodes]
    step = _step(ctx, nodes, (queries, keys, v), scores_shape)
    return Fusion(nodes, emit) if step is None else step.fusion(by_head)


def _step(
    ctx: Context, nodes: list[Node], operands: Sequence[Outlet], scores: tuple[int, ...]
) -> Step | None:
    """The attention as a decoder's, if it is over heads and has more to take from earlier nodes."""
    q, k, v = operands
    is_by_head = len(scores) == 4 and all(shape_of(x)[:-2] == scores[:2] for x in operands)
    if not is_by_head or shape_of(q)[2] != scores[2] or (keys := untransposed(k)) is None:
        return None
    step = Step(ctx, list(nodes), list(operands))
    if dtype_of(q) != dtype_of(v) or not step.take(keys.nodes, {1: keys.value}):
        return None
    step.take_repeats()
    step.take_past()
    step.take_rotation()
    return step if len(step.nodes) > len(nodes) + len(keys.nodes) else None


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
    # The kernel finds a head's operands and its masks by the same number.
    if whole != logits or shape_of(input_of(found.nodes[-1])) != logits:
        return None
    masked = [shape_of(start) for start, run in found.runs if loaded_by(start, run)] or [whole]
    return masked[0] if all(shape == masked[0] for shape in masked) else None
