"""The Attention operator."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.ir import Node
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.attention.extension import Cache, Extension, extension
from graphkit.providers.opencl.ops.attention.heads import (
    by_head,
    split_heads,
    wanted_output,
    zeros,
)
from graphkit.providers.opencl.ops.attention.launch import attend_by_head, has_kernel
from graphkit.providers.opencl.ops.attention.masking import Masking, attend_in_steps, usual_scale
from graphkit.providers.opencl.ops.elementwise import copy
from graphkit.types import INT32

_MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(3, 7)
_STAGE_OUTPUT = 3
_FARTHEST = 2**31 - 1


def head_counts(node: Node) -> list[int]:
    """Of the queries, keys and values, where these have three axes."""
    return [node.attrs.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]


def cache_of(node: Node) -> Cache:
    """The past and present that a node has of its own."""
    past = [value for value in map(node.input, (_PAST_KEY, _PAST_VALUE)) if value is not None]
    return Cache(past, [wanted_output(node, index) for index in (1, 2)], [node])


def has_one_kernel(node: Node, target: Target) -> bool:
    """Whether the node's operands fit together, and suit the kernel that stores no scores."""
    inputs = [input_of(node, index) for index in range(3)]
    try:
        q, k, v = map(by_head, map(shape_of, inputs), head_counts(node))
        _check_fit(q, k, v)
    except ValueError:
        return False
    dtype = dtype_of(inputs[0])
    return (
        all(dtype_of(value) == dtype for value in inputs)
        and 0 not in (*q, *v)
        and wanted_output(node, _STAGE_OUTPUT) is None
        and has_kernel(target, q[3], v[3], dtype)
    )


def attend_as(ctx: Context, node: Node, given: Sequence[View] | Extension) -> None:
    """Launch the one kernel for a node, over all its keys and values."""
    q, k, _ = given.operands if isinstance(given, Extension) else given
    out = split_heads(ctx.destination(output_of(node)), head_counts(node)[0])
    attend_by_head(ctx, given, _masking(ctx, node, q, k).scoring, out)


def _can_attend(node: Node, target: Target) -> bool:
    queries, values = (computed_dtype(dtype_of(input_of(node, index))) for index in (0, 2))
    return queries == values


@lowers("Attention", supports=_can_attend)
def _lower_attention(ctx: Context, node: Node) -> None:
    counts, cache = head_counts(node), cache_of(node)
    q, k, v = (split_heads(ctx.view(input_of(node, n)), counts[n]) for n in range(3))
    _check_fit(q.shape, k.shape, v.shape)
    is_single = has_one_kernel(node, ctx.target)
    if is_single and cache.past:
        attend_as(ctx, node, extension(ctx, (q, k, v), cache, None))
        return
    if cache.past:
        k, v = (
            _after(ctx, ctx.view(old), new) for old, new in zip(cache.past, (k, v), strict=True)
        )
    for present, whole in zip(cache.present, (k, v), strict=True):
        if present is not None:
            ctx.bind(present, whole)
    if is_single:
        attend_as(ctx, node, (q, k, v))
        return
    stage = wanted_output(node, _STAGE_OUTPUT)
    shown = (
        None if stage is None else (node.attrs.get("qk_matmul_output_mode", 0), ctx.output(stage))
    )
    out = split_heads(ctx.output(output_of(node)), counts[0])
    attend_in_steps(ctx, (q, k, v), _masking(ctx, node, q, k), out, shown)


def _check_fit(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> None:
    shares_heads = k[1] > 0 and q[1] % k[1] == 0
    if not shares_heads or q[::3] != k[::3] or k[:3] != v[:3]:
        raise ValueError(
            f"as [batch, heads, sequence, features], Q {q}, K {k} and V {v} do not fit together"
        )


def _after(ctx: Context, past: View, new: View) -> View:
    if (*past.shape[:2], *past.shape[3:]) != (*new.shape[:2], new.shape[3]):
        raise ValueError(f"a past of shape {list(past.shape)} does not fit {list(new.shape)}")
    earlier = past.shape[2]
    whole = ctx.empty((*new.shape[:2], earlier + new.shape[2], new.shape[3]), new.dtype)
    copy(ctx, past, whole.sliced(2, 0, earlier))
    copy(ctx, new, whole.sliced(2, earlier, new.shape[2]))
    return whole


def _masking(ctx: Context, node: Node, q: View, k: View) -> Masking:
    shape, mask = (*q.shape[:3], k.shape[2]), node.input(_MASK)
    return Masking(
        shape,
        node.attrs.get("scale", usual_scale(q.shape[3])),
        node.attrs.get("softcap", 0),
        None if mask is None else ctx.view(mask),
        _band(ctx, node, shape),
    )


def _band(ctx: Context, node: Node, shape: tuple[int, ...]) -> View | None:
    """The keys that are in each query's window and are not padding; None if all are."""
    batch, _, queries, keys = shape
    past, counts = node.input(_PAST_KEY), node.input(_KEY_COUNTS)
    before = node.attrs.get("left_window_size", -1)
    after = 0 if node.attrs.get("is_causal") else node.attrs.get("right_window_size", -1)
    if counts is None and max(before, after) < 0:
        return None
    if counts is not None and shape_of(counts) != (batch,):
        raise ValueError(f"nonpad_kv_seqlen must have shape [{batch}]")
    table, samples = (zeros(ctx), 1) if counts is None else (ctx.view(counts), batch)
    args: list[Argument] = [table, table.strides[0], counts is not None, past is not None]
    args += [0 if past is None else shape_of(past)[2], queries, keys]
    args += [min(before, _FARTHEST), min(after, _FARTHEST), samples * queries]

    def launch() -> View:
        band = ctx.empty((samples, 1, queries, 2), INT32)
        ctx.launch_items(
            kernel_source("attention/band.cl"), [band.storage, *args], samples * queries
        )
        return band

    return ctx.reused("band", args, launch)
