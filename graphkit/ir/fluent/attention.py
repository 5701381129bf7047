"""Attention and rotary embeddings: one operator from opset 23, and spelled out before."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent import constructors
from graphkit.ir.fluent.arguments import as_int64, as_ints, flag
from graphkit.ir.fluent.base import (
    Operand,
    OutletMixin,
    atomic,
    constant,
    holds_bools,
    in_pattern,
    outlet_like,
)
from graphkit.ir.fluent.by_name import call_operator
from graphkit.ir.fluent.emit import emit, emit_many, has_operator
from graphkit.ops import show
from graphkit.types import FLOAT32, Dim, dims


class Attention(OutletMixin):
    """A value is [batch, heads, length, size], or with `heads=` [batch, length, heads * size]."""

    __slots__ = ()

    @atomic
    def attention(
        self,
        k: Operand | None = None,
        v: Operand | None = None,
        mask: Operand | None = None,
        causal: bool | Operand | None = False,
        past_value: Operand | None = None,
        nonpad_kv_seqlen: Operand | None = None,
        *,
        scale: float | None = None,
        heads: int | tuple[int, int] | None = None,
        past: Sequence[Operand] | None = None,
        **options: Any,
    ) -> Any:
        """`softmax(self @ k.mT * scale + mask) @ v`, where `k` and `v` may have fewer heads.

        A bool mask is true where a query may look. With `causal`, query i sees the keys up to i.
        `past` is the keys and values of earlier steps, which every query sees; the result is then
        followed by the joined keys and values. Any other input or attribute of ONNX's Attention
        makes this a call of that very operator.
        """
        q = self._outlet
        later = {"past_value": past_value, "nonpad_kv_seqlen": nonpad_kv_seqlen}
        options |= {name: value for name, value in later.items() if value is not None}
        if options:
            if heads is not None or past is not None:
                raise GraphError(
                    f"attention cannot take heads= or past= along with ONNX's {list(options)}."
                )
            # The operator has past_key in the place of causal.
            if causal is not False:
                options.setdefault("is_causal" if causal is True else "past_key", causal)
            given = [k, v, mask]
            while given and given[-1] is None:
                given.pop()
            return call_operator(q, "Attention", *given, scale=scale, **options)
        if k is None or v is None:
            raise GraphError("attention takes keys and values, as in q.attention(k, v).")
        if past is not None and not (isinstance(past, list | tuple) and len(past) == 2):
            raise GraphError(f"past= is a pair of the earlier keys and values, not {past!r}.")
        counts = [] if heads is None else as_ints(heads, "heads")
        if heads is not None and len(counts) not in (1, 2):
            raise GraphError(f"heads= is a number, or the queries' and the keys', not {heads!r}.")
        k, v, *cache = (outlet_like(each, q) for each in (k, v, *(past or ())))
        for each in (q, k, v):
            _check_rank(each, counts, "attention")
        if mask is not None:
            mask = constant(q, mask) if _is_bool(mask) else outlet_like(mask, q)
        build = _one_attention if has_operator(q, "Attention") else _spelled_attention
        results = build(q, k, v, mask, cache, flag(causal, "causal"), scale, counts)
        return tuple(results) if cache else results[0]

    @atomic
    def rotary(
        self,
        cos: Operand,
        sin: Operand,
        positions: Operand | None = None,
        *,
        interleaved: bool = False,
        heads: int | None = None,
    ) -> Outlet:
        """Each head's features, rotated in pairs: its two halves, or neighbours if `interleaved`.

        `cos` and `sin` hold one angle for each pair: [length, pairs] or [batch, length, pairs], or
        else tables whose rows `positions` picks. Features beyond the pairs stay as they are.
        """
        x, interleaved = self._outlet, flag(interleaved, "interleaved")
        counts = [] if heads is None else as_ints(heads, "heads")[:1]
        _check_rank(x, counts, "rotary")
        cos, sin = outlet_like(cos, x), outlet_like(sin, x)
        rows = None if positions is None else as_int64(constant(x, positions))
        if any(each.ndim not in (None, 2, 3 if rows is None else 2) for each in (cos, sin)):
            raise GraphError(
                "rotary takes angles of [length, pairs] or [batch, length, pairs], or with "
                f"positions [rows, pairs], not {cos.type} and {sin.type}."
            )
        width = _rotated_width(x, cos, counts)
        if has_operator(x, "RotaryEmbedding"):
            # ONNX Runtime does not broadcast these.
            leading = [(x, 0), (x, 1 if counts else 2)]
            if rows is None:
                cos, sin = (_stretched(each, [*leading, (each, -1)]) for each in (cos, sin))
            return emit(
                "RotaryEmbedding", x, cos, sin,
                position_ids=None if rows is None else _stretched(rows, leading),
                interleaved=interleaved or None, num_heads=heads, rotary_embedding_dim=width,
            )  # fmt: skip
        if rows is not None:
            cos, sin = cos.gather(rows), sin.gather(rows)
        cos, sin = cos.unsqueeze(-3), sin.unsqueeze(-3)
        x = _by_head(x, counts[0]) if counts else x
        turned = _rotated(x if width is None else x[:, :, :, :width], cos, sin, interleaved)
        x = turned if width is None else turned.concat(x[:, :, :, width:], axis=3)
        return _merged(x) if counts else x


def _one_attention(
    q: Outlet,
    k: Outlet,
    v: Outlet,
    mask: Outlet | None,
    cache: list[Outlet],
    causal: bool,
    scale: float | None,
    heads: list[int],
) -> Sequence[Outlet]:
    along = 1 if heads else 2
    if mask is not None and not in_pattern(q):
        # ONNX pads a mask's last axis, and ONNX Runtime does not broadcast the one before it.
        total = dims.total([_size(k, along), *(_size(each, 2) for each in cache[:1])])
        if not all(map(dims.equal, [_size(mask, -2), _size(mask, -1)], [_size(q, along), total])):
            length = k.dim(along) + cache[0].dim(2) if cache else k.dim(along)
            mask = mask.expand(q.dim(along), length)
    options: dict[str, Any] = {"attn_mask": mask, "is_causal": causal or None, "scale": scale}
    options |= dict(zip(("past_key", "past_value"), cache, strict=False))
    if heads:
        options |= {"q_num_heads": heads[0], "kv_num_heads": heads[-1]}
    return emit_many("Attention", [q, k, v], options, 1 + len(cache))


def _spelled_attention(
    q: Outlet,
    k: Outlet,
    v: Outlet,
    mask: Outlet | None,
    cache: list[Outlet],
    causal: bool,
    scale: float | None,
    heads: list[int],
) -> Sequence[Outlet]:
    if heads:
        q, k, v = _by_head(q, heads[0]), _by_head(k, heads[-1]), _by_head(v, heads[-1])
    if cache:
        k, v = cache[0].concat(k, axis=2), cache[1].concat(v, axis=2)
    factor = q.dim(3).cast(FLOAT32).rsqrt().cast_like(q) if scale is None else scale
    scores = (q * factor) @ _shared_out(k, q).transpose(0, 1, 3, 2)
    bias = mask
    if mask is not None and holds_bools(mask):
        bias = _as_bias(mask, q)
    if causal:
        latest = constructors.positions(q.dim(2)).unsqueeze(1)
        latest = latest + cache[0].dim(2) if cache else latest
        ahead = _as_bias(constructors.positions(k.dim(2)) <= latest, q)
        bias = ahead if bias is None else bias + ahead
    y = (scores if bias is None else scores + bias).softmax() @ _shared_out(v, q)
    if mask is not None and bias is not None:
        # As with the operator, a query that sees no key gives zeros, and not NaN.
        hidden = bias.equal(-math.inf)
        y = (hidden if hidden.ndim == 0 else hidden.all(-1, keepdims=True)).where(0, y)
    return _merged(y) if heads else y, k, v


def _shared_out(x: Outlet, q: Outlet) -> Outlet:
    """Keys or values with each head repeated for the queries that share it."""
    own, wanted = _size(x, 1), _size(q, 1)
    if dims.equal(own, wanted):
        return x
    if isinstance(own, int) and isinstance(wanted, int) and (not own or wanted % own):
        raise GraphError(f"{wanted} query heads are not a multiple of {own} key heads.")
    repeated = x.unsqueeze(2).expand(1, 1, emit("Div", q.dim(1), x.dim(1)), 1, 1)
    return repeated.reshape(0, q.dim(1), x.dim(2), x.dim(3))


def _as_bias(visible: Outlet, q: Outlet) -> Outlet:
    if has_operator(q, "Where"):
        return visible.where(outlet_like(0.0, q), -math.inf)
    return visible.cast_like(q).log()


def _rotated(x: Outlet, cos: Outlet, sin: Outlet, interleaved: bool) -> Outlet:
    if not interleaved:
        real, imaginary = x.split(2, axis=3)
    else:
        real, imaginary = (
            each.squeeze(4) for each in x.reshape(0, 0, 0, cos.dim(-1), 2).split(2, 4)
        )
    first, second = real * cos - imaginary * sin, real * sin + imaginary * cos
    if not interleaved:
        return first.concat(second, axis=3)
    return first.stack(second, axis=4).reshape(x.shape_of())


def _rotated_width(x: Outlet, cos: Outlet, heads: list[int]) -> int | None:
    """How many of a head's features are rotated; None for all."""
    pairs, size = _size(cos, -1), dims.exact_divide(_size(x, -1), heads[0] if heads else 1)
    if not isinstance(pairs, int) or size == 2 * pairs:
        return None
    if isinstance(size, int) and 2 * pairs > size:
        raise GraphError(
            f"rotary takes one angle for each pair of a head's {size} features, but cos is "
            f"{cos.type}. If its two halves are the same, pass cos[..., :{size // 2}]."
        )
    return 2 * pairs


def _stretched(x: Outlet, sizes: list[tuple[Outlet, int]]) -> Outlet:
    """`x` with the sizes of some axes of other values."""
    wanted = [_size(value, axis) for value, axis in sizes]
    fits = x.ndim == len(sizes) and all(map(dims.equal, x.shape or (), wanted))
    if fits or in_pattern(x):
        return x
    result = x.expand([value.dim(axis) for value, axis in sizes])
    if result.ndim not in (None, len(sizes)) or any(map(dims.unequal, result.shape or (), wanted)):
        raise GraphError(f"{x.name!r} is {x.type}, which does not broadcast to {show(wanted)}.")
    return result


def _check_rank(x: Outlet, heads: list[int], method: str) -> None:
    if x.ndim not in (None, 3 if heads else 4) or min(heads, default=1) < 1:
        raise GraphError(
            f"{method} takes [batch, heads, length, size], or with a positive heads= "
            f"[batch, length, heads * size], but {x.name!r} is {x.type}."
        )


def _by_head(x: Outlet, heads: int) -> Outlet:
    return x.reshape(0, 0, heads, emit("Div", x.dim(2), heads)).transpose(0, 2, 1, 3)


def _merged(x: Outlet) -> Outlet:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, x.dim(1) * x.dim(3))


def _size(x: Outlet, axis: int) -> Dim:
    shape = x.shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _is_bool(operand: Any) -> bool:
    return holds_bools(operand if hasattr(operand, "dtype") else np.asarray(operand))
