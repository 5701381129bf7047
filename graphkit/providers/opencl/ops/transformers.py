"""The Attention and RotaryEmbedding operators."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.attention import attention
from graphkit.providers.opencl.ops.elementwise import compute, copy, dense, fill, prepare_copy
from graphkit.providers.opencl.ops.generators import by_diagonal
from graphkit.providers.opencl.ops.indexing import Addressing, take
from graphkit.providers.opencl.ops.products.matmul import matmul
from graphkit.providers.opencl.ops.reducer import Reducer, empty_statistic, reduce
from graphkit.providers.opencl.ops.rows import softmax
from graphkit.types import BOOL, INT64, DType
from graphkit.types.tracing import defer

_MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(3, 7)
_STAGE_OUTPUT = 3
_BIASED_STAGE, _WEIGHTS_STAGE = 2, 3


def _split_heads(x: View, heads: int) -> View:
    """`x` as [batch, heads, sequence, features]."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"an input of shape {list(x.shape)} does not split into {heads} heads")
    return x.regrouped((*x.shape[:2], heads, x.shape[2] // heads)).transposed((0, 2, 1, 3))


def _grouped(x: View, groups: int) -> View:
    """[batch, heads, ...] as [batch, groups, heads that share a key head, ...]."""
    return x.regrouped((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


def _wanted_output(node: Node, index: int) -> Outlet | None:
    outlet = node.outputs[index] if index < len(node.outputs) else None
    return outlet if outlet is not None and outlet.is_used else None


def _with_past(ctx: Context, node: Node, index: int) -> View:
    """The keys (input 1) or values (input 2), after those of earlier steps."""
    whole = _split_heads(ctx.view(input_of(node, index)), node.attrs.get("kv_num_heads", 0))
    if (past_outlet := node.input(_MASK + index)) is not None:
        past, new = ctx.view(past_outlet), whole
        if (*past.shape[:2], *past.shape[3:]) != (*new.shape[:2], new.shape[3]):
            raise ValueError(f"a past of shape {list(past.shape)} does not fit {list(new.shape)}")
        earlier = past.shape[2]
        whole = ctx.empty((*new.shape[:2], earlier + new.shape[2], new.shape[3]), new.dtype)
        copy(ctx, past, whole.sliced(2, 0, earlier))
        copy(ctx, new, whole.sliced(2, earlier, new.shape[2]))
    if (present := _wanted_output(node, index)) is not None:
        ctx.bind(present, whole)
    return whole


def _window(node: Node) -> tuple[int, int]:
    """How many keys before and after its own position a query sees; -1 for all."""
    after = 0 if node.attrs.get("is_causal") else node.attrs.get("right_window_size", -1)
    return node.attrs.get("left_window_size", -1), after


def _bias(ctx: Context, node: Node, shape: tuple[int, ...], real: DType) -> View | None:
    """What is added to scores of this shape, with minus infinity for the hidden keys."""
    mask, counts = node.input(_MASK), node.input(_KEY_COUNTS)
    seen = _seen_keys(ctx, node, shape)
    if mask is None and seen is None:
        return None
    hidden = scalar(-np.inf, real)
    value = scalar(0, real)
    shapes = [(1, 1, *shape[2:]) if _window(node) != (-1, -1) else (1, 1, 1, shape[3])]
    if mask is not None:
        given = _whole_mask(ctx, ctx.view(mask), shape)
        shapes.append(given.shape)
        is_boolean = given.dtype == BOOL
        value = apply("Where", load(given), value, hidden) if is_boolean else load(given)
    if counts is not None:
        shapes.append((shape[0], 1, 1, 1))
    value = cast(value, real)
    if seen is not None:
        value = apply("Where", seen, value, hidden)
    # The CPU's attention kernel reads a vector of queries at a time.
    order = (0, 1, 3, 2) if ctx.target.family == "cpu" else None
    return compute(ctx, value, ctx.empty(np.broadcast_shapes(*shapes), real, order))


def _whole_mask(ctx: Context, mask: View, shape: tuple[int, ...]) -> View:
    """A mask over all the keys: those that it does not reach are hidden."""
    keys, covered = shape[3], mask.shape[-1] if mask.rank else shape[3]
    pairs = zip(mask.shape[-2::-1], shape[-2::-1], strict=False)
    if mask.rank > 4 or covered > keys or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"a mask of shape {list(mask.shape)} does not fit scores {list(shape)}")
    prepare_copy(ctx, mask.dtype)
    if covered == keys:
        return mask
    dtype = mask.dtype if mask.dtype.kind in "bf" else np.dtype(np.float32)
    whole = ctx.empty((*mask.shape[:-1], keys), dtype)
    copy(ctx, mask, whole.sliced(-1, 0, covered))
    hidden = ctx.constant(np.array(False if dtype == BOOL else -np.inf, dtype))
    copy(ctx, hidden, whole.sliced(-1, covered, keys - covered))
    return whole


def _seen_keys(ctx: Context, node: Node, shape: tuple[int, ...]) -> Expr | None:
    """Whether a key is in its query's window and is not padding; None if all are."""
    batch, _, queries, keys = shape
    past, counts = node.input(_PAST_KEY), node.input(_KEY_COUNTS)
    before, after = _window(node)
    conditions = []
    offset = scalar(0 if past is None else shape_of(past)[2], INT64)
    if counts is not None:
        if shape_of(counts) != (batch,):
            raise ValueError(f"nonpad_kv_seqlen must have shape [{batch}]")
        count = load(ctx.view(counts).regrouped((batch, 1, 1, 1)))
        conditions.append(
            apply("Less", load(ctx.constant(defer(np.arange, 0, keys, 1, INT64))), count)
        )
        if past is None:
            offset = apply("Sub", count, scalar(queries, INT64))
    if max(before, after) >= 0:
        table = by_diagonal(ctx, shape, np.subtract, 0, INT64)
        ahead = apply("Sub", load(table), offset)
        if before >= 0:
            conditions.append(apply("GreaterOrEqual", ahead, scalar(-before, INT64)))
        if after >= 0:
            conditions.append(apply("LessOrEqual", ahead, scalar(after, INT64)))
    return apply("Min", *conditions) if conditions else None


def _score_stages(
    given: Mapping[str, Any], depth: int, bias: View | None, real: DType
) -> list[Expr]:
    """The scores once they are scaled, capped, and biased."""
    scaled = apply("Mul", result(real), scalar(given.get("scale", 1 / math.sqrt(depth or 1)), real))
    capped = scaled
    if given.get("softcap"):
        capped = code("{1} * tanh_{t}({0} / {1})", real, scaled, scalar(given["softcap"], real))
    if bias is None:
        return [scaled, capped, capped]
    text = "{1} == ({t}v)(-INFINITY) ? {1} : {0} + {1}"
    return [scaled, capped, code(text, real, capped, load(bias))]


def _sees_a_key(ctx: Context, node: Node, bias: View | None) -> View | None:
    """Whether each query sees any key; None if all must. One that does not gives zeros."""
    is_masked = any(node.input(index) is not None for index in (_MASK, _KEY_COUNTS))
    if bias is None or not (is_masked or _window(node)[0] >= 0):
        return None
    value = cast(code("{0} == ({t}v)(-INFINITY) ? #0 : #1", bias.dtype, result(bias.dtype)), BOOL)
    largest = Reducer.extreme(bias.dtype, largest=True)
    return reduce(ctx, bias, [3], largest, empty_statistic(ctx, bias, [3], BOOL), value)


def _zero_unless(ctx: Context, sees_a_key: View | None, x: View) -> None:
    if sees_a_key is not None:
        compute(ctx, apply("Where", load(sees_a_key), load(x), scalar(0, x.dtype)), x)


def _can_attend(node: Node, target: Target) -> bool:
    queries, values = (computed_dtype(dtype_of(input_of(node, index))) for index in (0, 2))
    return queries == values


@lowers("Attention", supports=_can_attend)
def _lower_attention(ctx: Context, node: Node) -> None:
    given = node.attrs.with_defaults()
    heads = given.get("q_num_heads", 0)
    q = _split_heads(ctx.view(input_of(node)), heads)
    k, v = _keys_and_values(ctx, node, q)
    shape, real = (*q.shape[:3], k.shape[2]), computed_dtype(q.dtype)
    bias = _bias(ctx, node, shape, real)
    groups, sees_a_key = k.shape[1], _sees_a_key(ctx, node, bias)
    spread = None if bias is None else _grouped(bias.broadcast_to(shape), groups)
    stages = _score_stages(given, q.shape[3], spread, real)
    q, k, v = _grouped(q, groups), _grouped(k, groups).swapped(), _grouped(v, groups)

    out = _split_heads(ctx.output(output_of(node)), heads)
    if shape[3] and out.size:
        attention(ctx, q, k, v, stages[_BIASED_STAGE], _grouped(out, groups))
        _zero_unless(ctx, sees_a_key, out)
    else:
        fill(ctx, out, 0)

    if (outlet := _wanted_output(node, _STAGE_OUTPUT)) is None:
        return
    shown, mode = ctx.output(outlet), given["qk_matmul_output_mode"]
    if shown.size and mode == _WEIGHTS_STAGE:
        logits = _grouped(ctx.empty(shape, real), groups)
        matmul(ctx, q, k, logits, stages[_BIASED_STAGE])
        softmax(ctx, logits, [4], _grouped(shown, groups))
        _zero_unless(ctx, sees_a_key, shown)
    elif shown.size:
        matmul(ctx, q, k, _grouped(shown, groups), stages[mode])


def _keys_and_values(ctx: Context, node: Node, q: View) -> tuple[View, View]:
    if (node.input(_PAST_KEY) is None) != (node.input(_PAST_VALUE) is None):
        raise ValueError("past_key and past_value must be given together")
    k, v = _with_past(ctx, node, 1), _with_past(ctx, node, 2)
    shares_heads = k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
    if not shares_heads or q.shape[::3] != k.shape[::3] or k.shape[:3] != v.shape[:3]:
        raise ValueError(
            "as [batch, heads, sequence, features], "
            f"Q {q.shape}, K {k.shape} and V {v.shape} do not fit together"
        )
    return k, v


def _angles(ctx: Context, node: Node, index: int, wanted: tuple[int, int, int]) -> Expr:
    """The cosines (input 1) or sines (input 2), to broadcast over the heads."""
    table = ctx.view(input_of(node, index))
    if (positions := node.input(3)) is not None:
        ids = dense(ctx, ctx.view(positions))
        addressing = Addressing.of_slices(table, ids.regrouped((*ids.shape, 1)))
        table = take(ctx, addressing, ctx.empty(addressing.places.shape, table.dtype))
    fits = all(size in (1, whole) for size, whole in zip(table.shape, wanted, strict=False))
    if table.rank != 3 or not fits or table.shape[2] != wanted[2]:
        raise ValueError(f"the caches must give {list(wanted)}, not {list(table.shape)}")
    return load(table.regrouped((table.shape[0], 1, *table.shape[1:])))


@lowers("RotaryEmbedding")
def _lower_rotary_embedding(ctx: Context, node: Node) -> None:
    heads = node.attrs.get("num_heads", 0)
    x = _split_heads(ctx.view(input_of(node)), heads)
    batch, _, length, depth = x.shape
    size = node.attrs.get("rotary_embedding_dim") or depth
    if size % 2 or not 0 <= size <= depth:
        raise ValueError(f"cannot rotate {size} features, in pairs, of a head of {depth}")
    half = size // 2
    cos, sin = (_angles(ctx, node, index, (batch, length, half)) for index in (1, 2))
    out, real = _split_heads(ctx.output(output_of(node)), heads), computed_dtype(x.dtype)
    step, second = (2, 1) if node.attrs.get("interleaved") else (1, half)
    for own, other, sign in ((0, second, -1), (second, 0, 1)):
        pair = [load(x.sliced(3, start, half, step)) for start in (own, other)]
        value = code("{0} * {2} + {4} * {1} * {3}", real, *pair, cos, sin, scalar(sign, real))
        compute(ctx, cast(value, x.dtype), out.sliced(3, own, half, step))
    copy(ctx, x.sliced(3, size, depth - size), out.sliced(3, size, depth - size))
