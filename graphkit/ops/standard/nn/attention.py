"""Attention and rotary position embeddings."""

from __future__ import annotations

import math

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.standard.linalg import matmul
from graphkit.ops.standard.softmax import softmax
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import check_indices, widened
from graphkit.ops.support.axes import ALONG, rank_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import differ, divided, show
from graphkit.types import Array, Shape, TensorType, as_dtype
from graphkit.types.dims import add, multiply

_BY_HEAD = "[batch,heads,length,head_size]"


def _attention_cost(work: costs.Work) -> int | None:
    queries, keys = work.inputs[:2]
    return 2 * (math.prod(queries) + work.size) * keys[-2] if queries and keys else None


def _infer_attention(call: Call) -> list[Inferred]:
    batch, heads, length, head_size = _by_head(call, 0, "q_num_heads")
    key_batch, key_heads, total, key_size = _by_head(call, 1, "kv_num_heads")
    value_size = _by_head(call, 2, "kv_num_heads")[3]
    if differ(head_size, key_size):
        raise GraphError(f"queries have a head size of {head_size}, but keys of {key_size}.")
    if isinstance(heads, int) and isinstance(key_heads, int) and key_heads and heads % key_heads:
        raise GraphError(f"{heads} query heads are not a multiple of {key_heads} key heads.")
    if (call.input(4) is None) != (call.input(5) is None):
        raise GraphError("it takes past_key and past_value together or not at all.")
    if call.input(4) is not None:
        past = call.ranked_shape(4, 4, _BY_HEAD)[2]
        call.check_shape(4, (key_batch, key_heads, past, key_size), _BY_HEAD)
        call.check_shape(5, (key_batch, key_heads, past, value_size), _BY_HEAD)
        total = add(total, past)
    query, value_dtype = call.tensor(0), call.tensor(2).dtype
    result: Shape | None = query.shape and (batch, heads, length, value_size)
    if query.shape and len(query.shape) == 3:
        result = (batch, length, multiply(heads, value_size))
    return [
        TensorType(query.dtype, result),
        TensorType(query.dtype, (key_batch, key_heads, total, key_size)),
        TensorType(value_dtype, (key_batch, key_heads, total, value_size)),
        TensorType(query.dtype, (batch, heads, length, total)),
    ]


def _by_head(call: Call, index: int, heads_attribute: str) -> Shape:
    """An input's shape with its heads on an axis of their own."""
    shape = call.shape(index)
    if shape is None or len(shape) != 3:
        return call.ranked_shape(index, 4, f"{_BY_HEAD}, or rank 3")
    if heads_attribute not in call.attrs:
        raise GraphError(f"an input of shape {show(shape)} needs the attribute {heads_attribute}.")
    heads = call.positive_attribute(heads_attribute)
    return (shape[0], heads, shape[1], divided(shape, 2, heads))


def _attention_axes(call: Call) -> str:
    query, key = ("bq#", "bk#") if rank_of(call) == 3 else ("b#q#", "b#k#")
    mask = f"B#Q{'K' if call.input(4) is None else ALONG}"[-len(call.shape(3) or "....") :]
    return f"{query},{key},{key},{mask},b#p#,b#p#,b->{query},b#~#,b#~#,b#q~"


@define("Attention", rule=_infer_attention, cost=_attention_cost, axes=_attention_axes)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    num_outputs: int = 1,
) -> tuple[Array, ...]:
    """Scaled dot-product attention, with shared key heads, caches, masks and sliding windows."""
    queries = _split_heads(q, q_num_heads, "q_num_heads")
    keys = _split_heads(k, kv_num_heads, "kv_num_heads")
    values = _split_heads(v, kv_num_heads, "kv_num_heads")
    _check_heads(queries, keys, values)
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    length = queries.shape[2]
    offset: Array | int = 0
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        keys = np.concatenate([past_key, keys], axis=2)
        values = np.concatenate([past_value, values], axis=2)
    elif nonpad_kv_seqlen is not None:
        offset = nonpad_kv_seqlen.reshape(-1, 1, 1, 1) - length

    factor = 1 / math.sqrt(queries.shape[3] or 1) if scale is None else scale
    scores = _grouped_product(widened(queries) * factor, widened(keys).swapaxes(2, 3))
    wanted = qk_matmul_output_mode if num_outputs > 3 else None
    stage = scores.copy() if wanted == 0 else scores
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if wanted == 1:
        stage = scores.copy()
    if mask is not None:
        _apply_mask(scores, mask)
    after = 0 if is_causal else right_window_size
    _hide_far_keys(scores, offset, left_window_size, after, nonpad_kv_seqlen)
    weights = _attention_weights(scores, softmax_precision)
    if wanted in (2, 3):
        stage = scores if wanted == 2 else weights

    y = _grouped_product(weights, values.astype(weights.dtype, copy=False))
    outputs = (_merge_heads(y, q.ndim).astype(q.dtype, copy=False), keys, values)
    return outputs if wanted is None else (*outputs, stage.astype(q.dtype, copy=False))


def _infer_rotary_embedding(call: Call) -> TensorType:
    batch, _, length, _ = _by_head(call, 0, "num_heads")
    if call.input(3) is not None:
        call.check_stretches(3, (batch, length))
    else:
        for index in (1, 2):
            call.check_stretches(index, (batch, length, None))
    return call.tensor(0)


def _rotary_axes(call: Call) -> str:
    own = "bs#" if rank_of(call) == 3 else "b#s#"
    return f"{own},{'#,#,bs' if call.input(3) else 'bs#,bs#'}->{own}"


@define("RotaryEmbedding", rule=_infer_rotary_embedding, axes=_rotary_axes)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """Rotate pairs of each head's features by angles that depend on the position."""
    heads = widened(_split_heads(x, num_heads, "num_heads"))
    size = rotary_embedding_dim or heads.shape[3]
    if size % 2 or not 0 <= size <= heads.shape[3]:
        raise ValueError(f"cannot rotate {size} features, in pairs, of a head of {heads.shape[3]}")
    half = size // 2
    if position_ids is not None:
        check_indices(position_ids, len(cos), 0)
        cos, sin = cos[position_ids], sin[position_ids]
    if cos.ndim != 3 or cos.shape[2] != half or sin.shape != cos.shape:
        raise ValueError(
            f"the caches must give [batch, sequence, {half}], not {cos.shape} and {sin.shape}"
        )
    cos, sin = widened(cos)[:, None], widened(sin)[:, None]
    real = slice(0, size, 2) if interleaved else slice(half)
    imaginary = slice(1, size, 2) if interleaved else slice(half, size)
    y = heads.copy(order="K")
    y[..., real] = cos * heads[..., real] - sin * heads[..., imaginary]
    y[..., imaginary] = sin * heads[..., real] + cos * heads[..., imaginary]
    return _merge_heads(y, x.ndim).astype(x.dtype, copy=False)


def _split_heads(x: Array, heads: int, name: str) -> Array:
    """`x` as [batch, heads, sequence, features]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3:
        raise ValueError(f"an input must have rank 3 or 4, not shape {x.shape}")
    if heads < 1 or x.shape[2] % heads:
        raise ValueError(f"an input of shape {x.shape} needs a {name} that divides its last axis")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _merge_heads(x: Array, rank: int) -> Array:
    batch, heads, length, features = x.shape
    return x if rank == 4 else x.swapaxes(1, 2).reshape(batch, length, heads * features)


def _check_heads(queries: Array, keys: Array, values: Array) -> None:
    shared = keys.shape[1] > 0 and queries.shape[1] % keys.shape[1] == 0
    alike = (len(queries), queries.shape[3]) == (len(keys), keys.shape[3])
    if not (shared and alike and keys.shape[:3] == values.shape[:3]):
        raise ValueError(
            "as [batch, heads, sequence, features], "
            f"Q {queries.shape}, K {keys.shape} and V {values.shape} do not fit together"
        )


def _grouped_product(a: Array, b: Array) -> Array:
    """`a @ b` where runs of a's heads share one of b's. Stacking their rows avoids copying b."""
    batch, heads, rows, inner = a.shape
    stacked = a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, inner)
    return matmul(stacked, b).reshape(batch, heads, rows, b.shape[3])


def _apply_mask(scores: Array, mask: Array) -> None:
    covered = mask.shape[-1] if mask.ndim else scores.shape[3]
    part = scores[..., :covered]
    pairs = zip(mask.shape[::-1], part.shape[::-1], strict=False)
    if mask.ndim > 4 or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"a mask of shape {mask.shape} does not fit scores of {scores.shape}")
    scores[..., covered:] = -np.inf
    if mask.dtype == bool:
        np.copyto(part, -np.inf, where=~mask)
    else:
        part += mask.astype(scores.dtype, copy=False)


def _hide_far_keys(
    scores: Array, offset: Array | int, before: int, after: int, counts: Array | None
) -> None:
    """Hide the keys outside each query's window (-1 is no bound) and beyond its sample's count."""
    keys = np.arange(scores.shape[3])
    positions = np.arange(scores.shape[2])[:, None] + offset
    if before >= 0:
        np.copyto(scores, -np.inf, where=positions - keys > before)
    if after >= 0:
        np.copyto(scores, -np.inf, where=keys - positions > after)
    if counts is not None:
        np.copyto(scores, -np.inf, where=keys >= counts.reshape(-1, 1, 1, 1))


def _attention_weights(scores: Array, precision: int) -> Array:
    """Softmax over the keys, where a query that sees none gives zeros."""
    logits = scores.astype(as_dtype(precision), copy=False) if precision else scores
    weights = softmax(logits, axis=3).astype(scores.dtype, copy=False)
    # A row with no key is all NaN, so the first column is enough to find candidates.
    if np.isnan(weights[..., :1]).any():
        weights[np.isneginf(scores).all(axis=3)] = 0
    return weights


define("LinearAttention", axes="b~#,b~#,b~#,b#,b~#,b~#->b~#,b#,b~#")
