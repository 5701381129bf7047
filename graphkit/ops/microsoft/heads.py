"""What the bodies of the attention operators share. Heads are [batch, heads, length, size]."""

from __future__ import annotations

import math

from graphkit.ops.support.bodies import Value, size_of
from graphkit.types import FLOAT32, limits_of

BY_HEAD = "[batch,heads,length,head_size]"
_FIRST_WITH_ATTENTION = 23


def split_heads(x: Value, heads: Value) -> Value:
    """Heads, from [batch, length, heads * size]."""
    return x.reshape(0, 0, heads, size_of(x, 2) // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Value) -> Value:
    """The reverse of `split_heads`."""
    return x.transpose(0, 2, 1, 3).reshape(0, 0, size_of(x, 1) * size_of(x, 3))


def lowest(like: Value) -> float:
    """A bias that hides a key. The dtype's very lowest would be taken for minus infinity."""
    return float(limits_of(like.dtype).min) / 2


def attend(q: Value, k: Value, v: Value, bias: Value, scale: float, softcap: float = 0) -> Value:
    """Attention, with its heads merged. Runs of query heads may share a head of `k` and `v`.

    `bias`, if any, is added to the scores. A `scale` of 0 means the usual one.
    """
    if q.graph.opset < _FIRST_WITH_ATTENTION:
        return weigh(scores_of(q, k, bias, scale, softcap).softmax(3), v)
    if bias is not None:  # Runtimes stretch a mask only over samples and heads.
        bias = bias.expand(size_of(q, 2), size_of(k, 2))
    result = q.graph.op.Attention(q, k, v, bias, scale=scale or None, softcap=softcap or None)
    return merge_heads(result)


def scores_of(q: Value, k: Value, bias: Value, scale: float, softcap: float = 0) -> Value:
    """What `attend` takes the softmax of, in float32, since products can pass float16's range."""
    size = size_of(q, 3)
    usual = 1 / math.sqrt(size or 1) if isinstance(size, int) else size.cast(FLOAT32).rsqrt()
    scores = _grouped_product(as_float32(q), as_float32(k).swap_axes(2, 3)) * (scale or usual)
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    return scores if bias is None else scores + as_float32(bias)


def weigh(weights: Value, v: Value) -> Value:
    """The values under some attention weights, with their heads merged."""
    return merge_heads(_grouped_product(weights if v.dtype == FLOAT32 else weights.cast_like(v), v))


def as_float32(x: Value) -> Value:
    """A float value, widened if it is narrower."""
    return x if x.dtype == FLOAT32 else x.cast(FLOAT32)


def _grouped_product(a: Value, b: Value) -> Value:
    """`a @ b` where runs of a's heads share one of b's. Stacking their rows avoids copying b."""
    heads, groups = a.shape[1], b.shape[1]
    if heads == groups or not (isinstance(heads, int) and isinstance(groups, int)):
        return a @ b
    rows = size_of(a, 2)
    return (a.reshape(0, groups, heads // groups * rows, 0) @ b).reshape(0, heads, rows, 0)


def rotate(x: Value, cos: Value, sin: Value, positions: Value, interleaved: int) -> Value:
    """Heads with their first features turned, in pairs, by the angles of each token's position.

    The tables are [position, pair], and `positions` is [batch or 1, length].
    """
    pairs = size_of(cos, 1)
    if isinstance(pairs, int):
        return x.rotary(cos, sin, positions, interleaved=bool(interleaved))
    turned = x.slice([0], [2 * pairs], [3]).rotary(
        cos, sin, positions, interleaved=bool(interleaved)
    )
    return turned.concat(x.slice([2 * pairs], [size_of(x, 3)], [3]), axis=3)
