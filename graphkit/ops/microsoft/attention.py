"""Attention under a padding mask: on projected inputs, or with the projection, quantised or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.microsoft import heads
from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support import axes, costs
from graphkit.ops.support.bodies import NARROW_FLOATS, Value, count_to, rank_of, refuse, size_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import differ, divided, show
from graphkit.types import Dim, DType, TensorType, dims

_TOKENS = "[batch,length,hidden]"
_MASKING = {"num_heads": int, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}


def _bias(
    q: Value, k: Value, past: Value, mask: Value, given: Value, causal: int, filter_value: float
) -> Value:
    """All that is added to the scores, or None. `past` counts the keys before the first query."""
    bias, lowest = None, heads.lowest(q)
    if mask is not None:
        hidden = np.array(max(filter_value, lowest), q.dtype)
        bias = _is_masked(mask, q, k, past).where(hidden, np.zeros((), q.dtype))
    if causal:
        length = q.dim(2)
        steps = count_to(length).unsqueeze(1)
        # The last query sees every key, even where there are more keys than queries.
        is_ahead = (count_to(k.dim(2)) > steps + past) & (steps < length - 1)
        seen = np.zeros((), q.dtype) if bias is None else bias
        bias = is_ahead.where(np.array(lowest, q.dtype), seen)
    if given is None or bias is None:
        return bias if given is None else given
    return bias + given


def _is_masked(mask: Value, q: Value, k: Value, past: Value) -> Value:
    """Which keys a mask of any form hides, to broadcast over [batch, heads, queries, keys]."""
    rank = rank_of(mask, "mask")
    if rank == 4:  # for every position up to the model's limit
        return mask.slice([past, 0], [k.dim(2), k.dim(2)], [2, 3]) < 1
    if rank == 3:
        return mask.unsqueeze(1) < 1
    if rank == 2:  # A single column is a placeholder.
        return (mask.unsqueeze([1, 2]) < 1) & (mask.dim(1) > 1)
    # Each sample's end, and then its start if there are two numbers for each.
    batch, bounds, keys = q.dim(0), mask.cast("int64"), count_to(k.dim(2))
    samples = count_to(batch).reshape(-1, 1, 1, 1)
    is_after = keys >= bounds.gather(samples)
    if mask.shape[0] is not None and mask.shape[0] == q.shape[0]:
        return is_after
    has_starts = bounds.dim(0).equal(2 * batch).cast("int64")
    return is_after | (keys < bounds.gather(samples + batch * has_starts) * has_starts)


def _check_mask(call: Call, index: int, batch: Dim) -> None:
    shape = call.shape(index)
    if shape is None:
        return
    if not 1 <= len(shape) <= 4:
        raise GraphError(f"{call.describe(index)} has shape {show(shape)}, but needs 1 to 4 axes.")
    lengths = (batch, dims.multiply(2, batch), dims.add(dims.multiply(3, batch), 2))
    if len(shape) == 1 and all(differ(shape[0], length) for length in lengths):
        raise GraphError(
            f"{call.describe(index)} has {shape[0]} elements, but a batch of {batch} needs one of "
            f"{show(lengths)}."
        )


def _mask_axes(call: Call, index: int, keys: str) -> str:
    """A mask's term, where `keys` is the sign for its keys."""
    if call.input(index) is None:
        return axes.FIXED
    rank = axes.rank_of(call, index)
    if rank == 1:  # With starts too, it is longer than the batch.
        return axes.FIXED if call.ranked_shape(index, 1)[0] != (call.shape(0) or [0])[0] else "b"
    return {2: f"b{keys.upper()}", 3: f"bq{keys}"}.get(rank, "b#")


def _multi_head_attention_axes(call: Call) -> str:
    key = "b#k#" if len(call.shape(1) or ()) == 4 else "bk#"
    keys = axes.ALONG if call.input(6) is not None else "q" if call.input(1) is None else "k"
    given = f"bq#,{key},{key},#,{_mask_axes(call, 4, keys)},B#q{keys},b#p#,b#p#"
    return f"{given}->bq#,b#~#,b#~#,b#q~"


def _attention_axes(call: Call) -> str:
    keys = "q" if call.input(4) is None else axes.ALONG
    return f"bq#,#,#,{_mask_axes(call, 3, keys)},#b#p#,B#q{keys}->bq#,#b#~#"


def _quantized_attention_axes(call: Call) -> str:
    mask = _mask_axes(call, 5, "q" if call.input(8) is None else axes.ALONG)
    return f"bq#,#,#,#,#,{mask},#,#,#b#p#->bq#,#b#~#"


def _infer_multi_head_attention(call: Call) -> list[Inferred]:
    count, dtype = call.positive_attribute("num_heads"), call.tensor(0).dtype
    batch, length, size = _token_sizes(call, 0, count)
    _, total, key_size = _token_sizes(call, 0 if call.input(1) is None else 1, count)
    value_size = key_size if call.input(2) is None else _token_sizes(call, 2, count)[2]
    if differ(size, key_size):
        raise GraphError(f"queries have a head size of {size}, but keys of {key_size}.")
    _check_mask(call, 4, batch)
    if (call.input(6) is None) != (call.input(7) is None):
        raise GraphError("it takes past_key and past_value together or not at all.")
    room = total
    if call.input(6) is not None:
        past = call.ranked_shape(6, 4, heads.BY_HEAD)[2]
        call.check_shape(6, (batch, count, past, key_size), heads.BY_HEAD)
        call.check_shape(7, (batch, count, past, value_size), heads.BY_HEAD)
        room = total = dims.add(past, total)
        if call.input(8) is not None:  # The cache is a buffer, filled up to that input.
            room, total = past, None
    return [
        TensorType(dtype, (batch, length, dims.multiply(count, value_size))),
        TensorType(dtype, (batch, count, room, key_size)),
        TensorType(dtype, (batch, count, room, value_size)),
        TensorType(dtype, (batch, count, length, total)),
    ]


def _token_sizes(call: Call, index: int, count: int) -> tuple[Dim, Dim, Dim]:
    """The batch, length and head size of an input, which may be split into heads, or packed."""
    shape = call.shape(index)
    if shape is not None and len(shape) in (4, 5):
        return shape[0], shape[2 if len(shape) == 4 else 1], shape[-1]
    shape = call.ranked_shape(index, 3, f"{_TOKENS}, or rank 4 or 5")
    return shape[0], shape[1], divided(shape, 2, count)


def _multi_head_attention_cost(work: costs.Work) -> int | None:
    shapes = dict(enumerate(work.inputs))
    keys, past = shapes.get(1) or shapes[0], shapes.get(6)
    if not keys:
        return None
    return 4 * work.size * (keys[2 if len(keys) == 4 else 1] + (past[2] if past else 0))


def _multi_head_attention(
    query: Value,
    key: Value = None,
    value: Value = None,
    bias: Value = None,
    mask: Value = None,
    attention_bias: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    past_sequence_length: Value = None,
    cache_indirection: Value = None,
    *,
    num_heads: int,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
    num_outputs: int,
) -> tuple[Value, ...]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    given = [x for x in (query, key, value) if x is not None]
    if len(given) < 3 and rank_of(given[-1], "packed input") != 5:
        raise GraphError("without a value, its last input must be packed, and have rank 5.")
    parts = [part for x in given for part in _as_heads(x, num_heads)]
    if bias is not None:
        width = num_heads * size_of(parts[0], 3)
        # Keys and values that come as heads are those of an earlier step, bias included.
        is_new = key is None or rank_of(key, "key") != 4
        for index, end in enumerate([width, 2 * width, size_of(bias, 0)] if is_new else [width]):
            parts[index] += bias[index * width : end].reshape(num_heads, 1, -1)
    (q, k, v), past = parts, 0
    if past_key is not None:
        past = past_key.dim(2)
        k, v = past_key.concat(k, axis=2), past_value.concat(v, axis=2)
    added = _bias(q, k, past, mask, attention_bias, unidirectional, mask_filter_value)
    if num_outputs < 4:
        return heads.attend(q, k, v, added, scale), k, v
    scores = heads.scores_of(q, k, added, scale)
    return heads.weigh(scores.softmax(3), v), k, v, scores.cast_like(q)


def _as_heads(x: Value, count: int) -> list[Value]:
    """The heads of each tensor in an input; a packed one is [batch, length, heads, n, size]."""
    rank = 3 if x.shape is None else len(x.shape)
    if rank == 5:
        if not isinstance(x.shape[3], int):
            raise GraphError("axis 3 of a packed input must have a fixed size.")
        return [x.gather(index, 3).transpose(0, 2, 1, 3) for index in range(x.shape[3])]
    return [x if rank == 4 else heads.split_heads(x, count)]


define(
    "MultiHeadAttention", domain=MICROSOFT_DOMAIN, rule=_infer_multi_head_attention,
    body=_multi_head_attention, cost=_multi_head_attention_cost, axes=_multi_head_attention_axes,
    inputs={
        "query": "T", "key?": "T", "value?": "T", "bias?": "T", "key_padding_mask?": "int32",
        "attention_bias?": "T", "past_key?": "T", "past_value?": "T",
        "past_sequence_length?": "int32", "cache_indirection?": "int32",
    },
    outputs={"output": "T", "present_key?": "T", "present_value?": "T", "qk?": "QK"},
    types={"T": NARROW_FLOATS, "QK": NARROW_FLOATS}, attrs=_MASKING,
)  # fmt: skip


def _infer_projected(call: Call, dtype: DType, mask_at: int, past_at: int) -> list[Inferred]:
    count = call.positive_attribute("num_heads")
    batch, length, depth = call.ranked_shape(0, 3, _TOKENS)
    weights = call.ranked_shape(1, 2)
    sizes = call.listed_sizes("qkv_hidden_sizes") or (divided(weights, 1, 3),) * 3
    if len(sizes) != 3 or sizes[0] != sizes[1]:
        raise GraphError(f"qkv_hidden_sizes is {show(sizes)}, but needs [hidden,hidden,v_hidden].")
    call.check_shape(1, (depth, dims.total(sizes)), "a column for each of Q, K and V's features")
    call.check_shape(2, (dims.total(sizes),), "a bias for each column of the weights")
    _check_mask(call, mask_at, batch)
    size, room = divided(sizes, 0, count), length
    divided(sizes, 2, count)
    if call.input(past_at) is not None:
        past = call.ranked_shape(past_at, 5)[3]
        call.check_shape(past_at, (2, batch, count, past, size), f"two of {heads.BY_HEAD}")
        room = past if call.attrs["past_present_share_buffer"] else dims.add(past, length)
    return [
        TensorType(dtype, (batch, length, sizes[2])),
        TensorType(dtype, (2, batch, count, room, size)),
    ]


def _projected_cost(work: costs.Work) -> int | None:
    x, weights = work.inputs[:2]
    if not x or not weights:
        return None
    past = sum(shape[3] for shape in work.inputs[2:] if shape and len(shape) == 5)
    return 2 * x[0] * x[1] * weights[0] * weights[1] + 4 * work.size * (x[1] + past)


def _attend_projected(
    projected: Value,
    mask: Value,
    past: Value,
    attention_bias: Value,
    wants_present: bool,
    *,
    num_heads: int,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
    do_rotary: int,
    past_present_share_buffer: int,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
) -> tuple[Value, ...]:
    """Self-attention over Q, K and V side by side, whose cache stacks K on V."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = projected.split(list(qkv_hidden_sizes) or 3, axis=2)
    (q, k, v), earlier = (heads.split_heads(part, num_heads) for part in parts), 0
    if past is not None:
        earlier = past.dim(3)
        k, v = past.gather(0).concat(k, axis=2), past.gather(1).concat(v, axis=2)
    bias = _bias(q, k, earlier, mask, attention_bias, unidirectional, mask_filter_value)
    result = heads.attend(q, k, v, bias, scale)
    return (result, k.stack(v)) if wants_present else (result,)


def _infer_attention(call: Call) -> list[Inferred]:
    return _infer_projected(call, call.tensor(0).dtype, mask_at=3, past_at=4)


def _attention(
    x: Value,
    weights: Value,
    bias: Value = None,
    mask: Value = None,
    past: Value = None,
    attention_bias: Value = None,
    past_sequence_length: Value = None,
    *,
    num_outputs: int,
    **attrs: Any,
) -> tuple[Value, ...]:
    projected = x @ weights if bias is None else x @ weights + bias
    return _attend_projected(projected, mask, past, attention_bias, num_outputs > 1, **attrs)


_PROJECTING = _MASKING | {"do_rotary": 0, "past_present_share_buffer": 0}

define(
    "Attention", domain=MICROSOFT_DOMAIN, rule=_infer_attention, body=_attention,
    cost=_projected_cost, axes=_attention_axes,
    inputs={
        "input": "T", "weights": "T", "bias?": "T", "mask_index?": "int32", "past?": "T",
        "attention_bias?": "T", "past_sequence_length?": "int32",
    },
    outputs={"output": "T", "present?": "T"}, types={"T": NARROW_FLOATS},
    attrs=_PROJECTING | {"qkv_hidden_sizes": (), "rotary_embedding_dim": 0},
)  # fmt: skip


def _infer_quantized_attention(call: Call) -> list[Inferred]:
    for index in (3, 6):
        call.check_single(index)
    return _infer_projected(call, call.tensor(2).dtype, mask_at=5, past_at=8)


def _quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value = None,
    x_zero_point: Value = None,
    weight_zero_point: Value = None,
    past: Value = None,
    *,
    num_outputs: int,
    **attrs: Any,
) -> tuple[Value, ...]:
    sums = x.matmul_integer(weights, x_zero_point, weight_zero_point)
    scaled = heads.as_float32(sums) * (heads.as_float32(x_scale) * heads.as_float32(weight_scale))
    projected = (scaled if scaled.dtype == bias.dtype else scaled.cast_like(bias)) + bias
    return _attend_projected(projected, mask, past, None, num_outputs > 1, **attrs)


define(
    "QAttention", domain=MICROSOFT_DOMAIN, rule=_infer_quantized_attention,
    body=_quantized_attention, cost=_projected_cost, axes=_quantized_attention_axes,
    inputs={
        "input": "T1", "weight": "T2", "bias": "T3", "input_scale": "T3", "weight_scale": "T3",
        "mask_index?": "int32", "input_zero_point?": "T1", "weight_zero_point?": "T2",
        "past?": "T3",
    },
    outputs={"output": "T3", "present?": "T3"},
    types={"T1": ("int8", "uint8"), "T2": ("int8", "uint8"), "T3": ("float", "float16")},
    attrs=_PROJECTING,
)  # fmt: skip
