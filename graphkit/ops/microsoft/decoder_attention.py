"""The attention of language models: shared key heads, a cache, and rotary positions."""

from __future__ import annotations

import math

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.microsoft import grouped_query, heads
from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support import axes, costs
from graphkit.ops.support.bodies import NARROW_FLOATS, Value, count_to, rank_of, refuse, size_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import best_known, differ, divided
from graphkit.types import TensorType, dims

_TOKENS = "[batch,length,hidden]"


def _infer_rotary_embedding(call: Call) -> TensorType:
    shape = call.shape(0)
    if shape is not None and len(shape) != 3:
        call.ranked_shape(0, 4, f"{heads.BY_HEAD}, or rank 3")
    call.check_shape(3, call.ranked_shape(2, 2, "[positions,pairs]"), "like cos_cache")
    return call.tensor(0)


def _rotary_axes(call: Call) -> str:
    own = "bs#" if axes.rank_of(call) == 3 else "b#s#"
    return f"{own},{'bs' if axes.rank_of(call, 1) == 2 else axes.FIXED}->{own}"


def _rotary_embedding(
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int,
    num_heads: int,
    rotary_embedding_dim: int,
    is_packed_batching: int,
    scale: float,
) -> Value:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    pairs = size_of(cos, 1)
    if rotary_embedding_dim and differ(cos.shape and cos.shape[1], rotary_embedding_dim // 2):
        raise GraphError(f"its caches must have rotary_embedding_dim / 2 columns, not {pairs}.")
    is_merged = rank_of(x, "input") == 3
    if is_merged and rotary_embedding_dim and num_heads < 1:
        raise GraphError("with rotary_embedding_dim, it needs num_heads.")
    if is_merged:
        x = heads.split_heads(
            x, num_heads if rotary_embedding_dim else size_of(x, 2) // (2 * pairs)
        )
    if rank_of(position_ids, "position_ids") < 2:  # the first token's position
        position_ids = position_ids.reshape(1, 1) + count_to(x.dim(2))
    turned = heads.rotate(x, cos, sin, position_ids, interleaved)
    return heads.merge_heads(turned) if is_merged else turned


define(
    "RotaryEmbedding", domain=MICROSOFT_DOMAIN, rule=_infer_rotary_embedding,
    body=_rotary_embedding, axes=_rotary_axes,
    inputs={"input": "T", "position_ids": "int64", "cos_cache": "T", "sin_cache": "T"},
    outputs={"output": "T"}, types={"T": NARROW_FLOATS},
    attrs={
        "interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0, "is_packed_batching": 0,
        "scale": 1.0,
    },
)  # fmt: skip


def _infer_group_query_attention(call: Call) -> list[Inferred]:
    query_heads, key_heads = map(call.positive_attribute, ("num_heads", "kv_num_heads"))
    if query_heads % key_heads:
        raise GraphError(f"{query_heads} query heads are not a multiple of {key_heads} key heads.")
    for first, both in ((1, "key and value"), (3, "past_key and past_value")):
        if (call.input(first) is None) != (call.input(first + 1) is None):
            raise GraphError(f"it takes {both} together or not at all.")
    shape, dtype = call.ranked_shape(0, 3, _TOKENS), call.tensor(0).dtype
    batch, length, _ = shape
    size = divided(shape, 2, query_heads + 2 * key_heads * (call.input(1) is None))
    for index in (1, 2):
        call.check_shape(index, (batch, None, dims.multiply(key_heads, size)), _TOKENS)
    total = call.scalar(6)
    total = None if isinstance(total, float) else total
    present = TensorType(dtype, (batch, key_heads, total, size))
    if call.input(3) is not None:
        past, cached = call.ranked_shape(3, 4, heads.BY_HEAD), call.tensor(3).dtype
        # A quantised cache may pack its features, and a sliding one never grows.
        width = best_known(past[3], size) if cached == dtype else past[3]
        for index in (3, 4):
            call.check_shape(index, (batch, key_heads, past[2], width), heads.BY_HEAD)
        room = past[2] if call.attrs["sliding_window_cache"] else dims.maximum(past[2], total)
        present = TensorType(cached, (batch, key_heads, room, width))
    return [
        TensorType(dtype, (batch, length, dims.multiply(query_heads, size))),
        present,
        present,
        TensorType(dtype, (batch, query_heads, length, total)),
    ]


def _group_query_attention_axes(call: Call) -> str:
    total = call.input(6)
    if total is not None and total.tensor is not None:  # The lengths are written into the model.
        return "b#,b#,b#,b#,b#,b#,#,#,#,b#,B#->b#"
    return "bq#,bk#,bk#,b#p#,b#p#,b#,#,#,#,bq,B#q~->bq#,b#~#,b#~#,b#q~"


def _group_query_attention_cost(work: costs.Work) -> int | None:
    query, past = work.inputs[0], work.inputs[3]
    return 4 * work.size * (query[1] + (past[2] if past else 0)) if query else None


def _group_query_attention(
    query: Value,
    key: Value,
    value: Value,
    past_key: Value,
    past_value: Value,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos: Value = None,
    sin: Value = None,
    position_ids: Value = None,
    attention_bias: Value = None,
    head_sink: Value = None,
    k_scale: Value = None,
    v_scale: Value = None,
    q_norm_weight: Value = None,
    k_norm_weight: Value = None,
    query_seqlens: Value = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    causal: int,
    local_window_size: int,
    do_rotary: int,
    rotary_interleaved: int,
    smooth_softmax: int,
    qk_norm_epsilon: float,
    q_norm_epsilon: float,
    k_norm_epsilon: float,
    qk_output: int,
    sliding_window_cache: int,
    k_quant_type: str,
    v_quant_type: str,
    kv_cache_bit_width: int,
) -> tuple[Value, ...]:
    """Each sample has its own count of tokens, and its new ones go after those it had."""
    refuse(
        k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE", k_scale=k_scale,
        v_scale=v_scale, kv_cache_bit_width=kv_cache_bit_width, query_seqlens=query_seqlens,
        qk_output=qk_output,
    )  # fmt: skip
    if sliding_window_cache:
        refuse(**{"attention_bias with sliding_window_cache": attention_bias})
        if past_key is None or local_window_size < 1:
            raise GraphError("with sliding_window_cache, it needs a past and a local_window_size.")
    is_packed = key is None
    if is_packed:
        packed = heads.split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = packed.split([num_heads, kv_num_heads, kv_num_heads], axis=1)
    else:
        q = heads.split_heads(query, num_heads)
        k, v = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    if q_norm_weight is not None:
        q = q.rms_norm(q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = k.rms_norm(k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)

    length = q.dim(2)
    added = length if is_packed else k.dim(2)  # 0 in a layer that reads another's cache
    kept = 0 if past_key is None else past_key.dim(2)
    total = total_sequence_length.cast("int64").reshape([])
    room = added + kept if sliding_window_cache else total.maximum(kept)
    counts = _checked_counts(
        seqlens_k, total if sliding_window_cache else room.minimum(added + kept)
    )
    steps, slots = count_to(length), count_to(room)
    positions = (counts - length).maximum(0) + steps

    if do_rotary == 1:
        if cos is None or sin is None:
            raise GraphError("with do_rotary, it needs cos_cache and sin_cache.")
        angles = positions
        if position_ids is not None:  # A prompt counts on from the first of them.
            counted = position_ids[:1, :1] + steps
            angles = total.equal(length).where(counted, position_ids[:, :length])
        q = heads.rotate(q, cos, sin, angles, rotary_interleaved)
        k = heads.rotate(
            k, cos, sin, angles if is_packed else angles[:, :added], rotary_interleaved
        )

    def caches(slots: Value) -> tuple[Value, Value]:
        rows = _cache_rows(starts, added, kept, slots, kv_num_heads)
        return _present(past_key, new_key, rows), _present(past_value, new_value, rows)

    new_key, new_value, starts = k, v, (counts - added).maximum(0)
    ends = (positions + 1).minimum(counts) if causal else counts
    if sliding_window_cache:  # Slots count from the oldest token that the past still has.
        gone = _evicted(starts, kept, local_window_size)
        starts, ends = starts - gone, ends - gone
        present = caches(count_to(kept) + (_evicted(counts, kept, local_window_size) - gone))
        k, v = caches(slots)
    else:
        k, v = present = caches(slots)
    bias = _bias(q, ends.unsqueeze([1, 3]), slots, local_window_size, attention_bias)
    softcap = max(softcap, 0)
    if head_sink is None and smooth_softmax != 1:
        return heads.attend(q, k, v, bias, scale, softcap), *present
    weights = _softmax_with_sink(heads.scores_of(q, k, bias, scale, softcap), head_sink)
    return heads.weigh(weights, v), *present


def _evicted(counts: Value, capacity: Value, window: int) -> Value:
    """How many tokens a sliding cache has dropped. When full, it drops all that it can spare."""
    spare = capacity + 1 - count_to(capacity + 1).gather(window)  # fails if the window cannot fit
    return ((counts - capacity).maximum(0) + spare - 1) // spare * spare


def _checked_counts(seqlens_k: Value, most: Value) -> Value:
    """The tokens of each sample, as a column. Looking them up fails a run that has too many."""
    last = seqlens_k.cast("int64").reshape(-1, 1)
    return count_to(most).gather((last < 0).where(most, last)) + 1


def _cache_rows(starts: Value, added: Value, kept: Value, slots: Value, key_heads: int) -> Value:
    """For [batch, head, slot], which row of `_present`'s table it holds."""
    offsets = slots - starts
    rows = (offsets < 0).where(slots, offsets.minimum(added) + kept).unsqueeze(1)
    firsts = count_to(starts.dim(0) * key_heads) * (added + kept + 1)
    return rows + firsts.reshape(-1, key_heads, 1)


def _present(past: Value, new: Value, rows: Value) -> Value:
    """The next cache, picked from a table that has each head's past, new tokens and a zero row."""
    zeros = new.graph.constant(np.zeros((), new.dtype))
    parts = [new, zeros.expand(size_of(new, 0), size_of(new, 1), 1, size_of(new, 3))]
    first, *others = parts if past is None else [past, *parts]
    return first.concat(*others, axis=2).flatten(3).gather(rows)


def _bias(like: Value, ends: Value, slots: Value, window: int, given: Value) -> Value:
    """What hides, from each query, the slots from its end on and those before its window."""
    seen = slots < ends
    if window >= 0:
        seen = seen & (slots >= ends - window)
    if given is None:
        given = np.zeros((), like.dtype)
    else:  # The cache may have more room than the bias has columns, or less.
        given = given.gather(slots.minimum(given.dim(3) - 1), 3)
    return seen.where(given, np.array(-math.inf, like.dtype))


def _softmax_with_sink(scores: Value, head_sink: Value) -> Value:
    """Each head has one more score, by default 0, whose share of the weight is dropped."""
    sink = 0.0 if head_sink is None else heads.as_float32(head_sink).reshape(-1, 1, 1)
    largest = scores.reduce_max([3]).maximum(sink)
    powers = (scores - largest).exp()
    return powers / (powers.reduce_sum([3]) + (sink - largest).exp())


define(
    "GroupQueryAttention", domain=MICROSOFT_DOMAIN, rule=_infer_group_query_attention,
    body=_group_query_attention, kernel=grouped_query.attend, needs_body=grouped_query.is_unusual,
    cost=_group_query_attention_cost, structural_inputs=(6,),
    inputs={
        "query": "T", "key?": "T", "value?": "T", "past_key?": "T_CACHE", "past_value?": "T_CACHE",
        "seqlens_k": "int32", "total_sequence_length": "int32", "cos_cache?": "T",
        "sin_cache?": "T", "position_ids?": "int64", "attention_bias?": "T", "head_sink?": "T",
        "k_scale?": "float", "v_scale?": "float", "q_norm_weight?": "T", "k_norm_weight?": "T",
        "query_seqlens?": "int32",
    },
    outputs={
        "output": "T", "present_key?": "T_CACHE", "present_value?": "T_CACHE", "output_qk?": "T",
    },
    types={"T": NARROW_FLOATS, "T_CACHE": (*NARROW_FLOATS, "uint8", "int8", "float8e4m3fn")},
    axes=_group_query_attention_axes,
    attrs={
        "num_heads": int, "kv_num_heads": int, "scale": 0.0, "softcap": 0.0, "causal": 1,
        "local_window_size": -1, "do_rotary": 0, "rotary_interleaved": 0, "smooth_softmax": -1,
        "qk_norm_epsilon": 1e-6, "q_norm_epsilon": 0.0, "k_norm_epsilon": 0.0, "qk_output": 0,
        "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
    },
)  # fmt: skip
