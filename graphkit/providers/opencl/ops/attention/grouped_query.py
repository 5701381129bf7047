"""ONNX Runtime's GroupQueryAttention, in the forms that a session does not expand."""

from __future__ import annotations

import attrs

from graphkit.ir import Node
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_outputs,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.attention.extension import Cache, extension, launch_extension
from graphkit.providers.opencl.ops.attention.heads import split_heads, wanted_output
from graphkit.providers.opencl.ops.attention.launch import attend_by_head, has_kernel
from graphkit.providers.opencl.ops.attention.masking import Masking, attend_in_steps, usual_scale
from graphkit.providers.opencl.ops.attention.rotation import Rotation, angles_at, over_heads
from graphkit.providers.opencl.ops.elementwise import reshape
from graphkit.types import INT32

_PAST, _LASTS, _TABLES, _BIAS = (3, 4), 5, (7, 8), 10
_POSITION, _SHIFT = 2, 3


def _has_one_dtype(node: Node, target: Target) -> bool:
    past = node.input(_PAST[0])
    return past is None or dtype_of(past) == dtype_of(input_of(node))


@lowers("GroupQueryAttention", domain=MICROSOFT_DOMAIN, supports=_has_one_dtype)
def _lower_group_query_attention(ctx: Context, node: Node) -> None:
    given = node.attrs.with_defaults()
    q, k, v = _new_tokens(ctx, node)
    (batch, heads, length, depth), added = q.shape, k.shape[2]
    is_single = has_kernel(ctx.target, depth, depth, q.dtype) and q.size > 0
    past = [value for value in map(node.input, _PAST) if value is not None]
    # Only the one kernel can read a cache that has spare rows.
    cache = Cache(past, [wanted_output(node, n) for n in (1, 2)], [node] if is_single else [])
    kept, presents = shape_of(past[0])[2] if past else 0, given_outputs(node)[1:]
    room = shape_of(presents[0])[2] if presents else kept + added
    if not length and added:
        raise ValueError("it has new keys but no queries")

    places = _places(ctx, node, (batch, length, added, kept), min(room, kept + added))
    rotation = _rotation(ctx, node, _column(places, _POSITION), q, added)
    work = extension(ctx, (q, k, v), cache, rotation, _column(places, _SHIFT), room)
    bias = None if (outlet := node.input(_BIAS)) is None else ctx.view(outlet)
    if bias is not None and bias.rank and bias.shape[-1] > room:
        bias = bias.sliced(-1, 0, room)
    scale, softcap = given["scale"] or usual_scale(depth), max(given["softcap"], 0)
    band = places.sliced(2, 0, length).sliced(3, 0, 2)
    masking = Masking((batch, heads, length, room), scale, softcap, bias, band)
    out = split_heads(ctx.output(output_of(node)), heads)
    if is_single:
        attend_by_head(ctx, work, masking.scoring, out)
    else:
        launch_extension(ctx, work)
        attend_in_steps(ctx, work.operands, masking, out)


def _new_tokens(ctx: Context, node: Node) -> list[View]:
    heads, key_heads = node.attrs["num_heads"], node.attrs["kv_num_heads"]
    if node.input(1) is None:
        packed = split_heads(ctx.view(input_of(node)), heads + 2 * key_heads)
        parts = [(0, heads), (heads, key_heads), (heads + key_heads, key_heads)]
        return [packed.sliced(1, start, count) for start, count in parts]
    counts = enumerate([heads, key_heads, key_heads])
    q, k, v = (split_heads(ctx.view(input_of(node, index)), count) for index, count in counts)
    if k.shape != v.shape:
        raise ValueError(f"keys of shape {list(k.shape)} do not fit values of {list(v.shape)}")
    return [q, k, v]


def _places(ctx: Context, node: Node, sizes: tuple[int, int, int, int], most: int) -> View:
    """[batch, 1, length, 4] from attention/places.cl. The layers of a model share it."""
    batch, length, added, kept = sizes
    lasts, given = ctx.view(input_of(node, _LASTS)), node.attrs.with_defaults()
    if lasts.size != batch:
        raise ValueError(f"seqlens_k has {lasts.size} elements for a batch of {batch}")
    rows = length or 1  # A sample has a shift even if it has no token.
    args: list[Argument] = [rows, added, kept, most, given["causal"], given["local_window_size"]]

    def launch() -> View:
        places, flat = ctx.empty((batch, 1, rows, 4), INT32), reshape(ctx, lasts, (batch,))
        flag = ctx.error_flag("seqlens_k counts no tokens, or more than the cache can hold")
        operands = [places.storage, flat, flat.strides[0], flag, *args, batch * rows]
        ctx.launch_items(kernel_source("attention/places.cl"), operands, batch * rows)
        return places

    return ctx.reused("places", (lasts, args), launch)


def _column(places: View, index: int) -> View:
    """[batch, length]"""
    return attrs.evolve(places, shape=places.shape[::2], strides=places.strides[::2], offset=index)


def _rotation(ctx: Context, node: Node, positions: View, q: View, added: int) -> Rotation | None:
    batch, _, length, depth = q.shape
    if node.attrs.get("do_rotary") != 1 or not length:
        return None
    tables = [ctx.view(input_of(node, index)) for index in _TABLES]
    pairs = tables[0].shape[-1]
    if 2 * pairs > depth or added > length:
        raise ValueError(f"cannot rotate {2 * pairs} features of {added} keys like {list(q.shape)}")
    wanted = (batch, length, pairs)
    cos, sin = (over_heads(angles_at(ctx, table, positions), wanted) for table in tables)
    return Rotation(cos, sin, 2 * pairs, bool(node.attrs.get("rotary_interleaved")))
