"""The numpy kernel of GroupQueryAttention's usual forms, which sessions therefore keep whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ops.facts import Fact
from graphkit.ops.standard.nn.attention import attention, rotary_embedding
from graphkit.types import Array

_COS, _SIN, _POSITIONS, _SINK = 7, 8, 9, 11
_UNUSUAL = ("qk_output", "sliding_window_cache", "kv_cache_bit_width")


def is_unusual(inputs: Sequence[Fact | None], attributes: Mapping[str, Any]) -> bool:
    """Whether a node asks for more than rotation, a cache, a window, a cap and a bias."""
    given = {index for index, fact in enumerate(inputs) if fact is not None}
    return (
        any(index == _POSITIONS or index >= _SINK for index in given)
        or any(attributes[name] for name in _UNUSUAL)
        or any(attributes[f"{x}_quant_type"] not in ("NONE", b"NONE") for x in "kv")
        or attributes["smooth_softmax"] == 1
        or (attributes["do_rotary"] == 1 and not given >= {_COS, _SIN})
    )


def attend(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    position_ids: None = None,
    attention_bias: Array | None = None,
    *omitted: None,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    causal: int,
    local_window_size: int,
    do_rotary: int,
    rotary_interleaved: int,
    **unused: Any,
) -> tuple[Array, ...]:
    """Each sample has its own count of tokens, and its new ones go after those it had."""
    if key is None or value is None:
        packed = _heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(packed, [num_heads, num_heads + kv_num_heads], axis=1)
    else:
        q, k, v = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    length, added, kept = q.shape[2], k.shape[2], 0 if past_key is None else past_key.shape[2]
    room = max(total_sequence_length.item(), kept)
    counts = seqlens_k.astype(np.int64).reshape(len(q), 1) + 1
    if ((counts < 1) | (counts > min(room, kept + added))).any():
        raise ValueError("seqlens_k counts no tokens, or more than the cache can hold")
    positions = np.maximum(counts - length, 0) + np.arange(length)
    if do_rotary == 1 and cos is not None and sin is not None:
        form = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        q, k = (rotary_embedding(x, cos, sin, positions[:, : x.shape[2]], **form) for x in (q, k))
    starts = np.maximum(counts[:, 0] - added, 0)
    k, v = _present(past_key, k, starts, room), _present(past_value, v, starts, room)

    slots = np.arange(counts.max(initial=0))
    ends = (np.minimum(positions + 1, counts) if causal else counts)[:, None, :, None]
    mask = (slots < ends) & ((slots >= ends - local_window_size) | (local_window_size < 0))
    if attention_bias is not None:
        mask = np.where(mask, attention_bias[..., : len(slots)], -np.inf)
    keys, values = (x[:, :, : len(slots)] for x in (k, v))
    y = attention(q, keys, values, mask, scale=scale or None, softcap=max(softcap, 0))[0]
    return y.swapaxes(1, 2).reshape(len(q), length, num_heads * q.shape[3]), k, v


def _heads(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _present(past: Array | None, new: Array, starts: Array, room: int) -> Array:
    present = np.zeros((*new.shape[:2], room, new.shape[3]), new.dtype)
    for sample, start in enumerate(starts):
        if past is not None:
            present[sample, :, :start] = past[sample, :, :start]
        present[sample, :, start : start + new.shape[2]] = new[sample, :, : room - start]
    return present
