"""The scores of the attention operators, and attention in several launches where it must be."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.ops.attention.heads import grouped
from graphkit.providers.opencl.ops.attention.launch import Scoring, Zeros
from graphkit.providers.opencl.ops.elementwise import compute, copy, fill, prepare_copy
from graphkit.providers.opencl.ops.products.matmul import matmul
from graphkit.providers.opencl.ops.reducer import Reducer, empty_statistic, reduce
from graphkit.providers.opencl.ops.rows import softmax
from graphkit.types import BOOL, FLOAT32, INT32, DType
from graphkit.types.tracing import defer, greatest

_BIASED_STAGE, _WEIGHTS_STAGE = 2, 3


@attrs.frozen
class Masking:
    """Scores of `shape` are scaled, capped, and then masked by a tensor and by a band.

    A mask is boolean, or is added. It hides the keys that it does not reach.
    """

    shape: tuple[int, ...]
    scale: float
    softcap: float
    mask: View | None
    band: View | None

    def __attrs_post_init__(self) -> None:
        given = () if self.mask is None else self.mask.shape
        pairs = zip(given[-2::-1], self.shape[-2::-1], strict=False)
        fits = all(size == wanted or size == 1 for size, wanted in pairs)
        if len(given) > 4 or self.reach > self.shape[3] or not fits:
            raise ValueError(
                f"a mask of shape {list(given)} does not fit scores {list(self.shape)}"
            )

    @property
    def reach(self) -> int:
        """How many keys are not hidden for want of a mask."""
        return self.mask.shape[-1] if self.mask is not None and self.mask.rank else self.shape[3]

    @property
    def scoring(self) -> Scoring:
        """For the one kernel."""
        value = self.stages(self.mask, FLOAT32)[_BIASED_STAGE]
        shape = (*self.shape[:3], self.reach)
        return Scoring(value, shape, Zeros.BLIND, self.scale >= 0, self.band)

    def stages(self, mask: View | None, real: DType) -> list[Expr]:
        """The scores once they are scaled, capped, and masked."""
        capped = scaled = apply("Mul", result(real), scalar(self.scale, real))
        if self.softcap:
            capped = code("{1} * tanh_{t}({0} / {1})", real, scaled, scalar(self.softcap, real))
        if mask is None:
            return [scaled, capped, capped]
        text = "{1} == ({t}v)(-INFINITY) ? {1} : {0} + {1}"
        return [scaled, capped, code(text, real, capped, _as_bias(mask, real))]


def usual_scale(depth: int) -> float:
    """The factor on the scores of heads of this size, unless a node says otherwise."""
    return 1 / math.sqrt(depth or 1)


def _as_bias(mask: View, real: DType) -> Expr:
    if mask.dtype == BOOL:
        return apply("Where", load(mask), scalar(0, real), scalar(-np.inf, real))
    return cast(load(mask), real)


def attend_in_steps(
    ctx: Context,
    operands: Sequence[View],
    masking: Masking,
    out: View,
    shown: tuple[int, View] | None = None,
) -> None:
    """Attend over q, k and v through stored scores, which are `shown` at some stage if asked."""
    shape, groups, real = masking.shape, operands[1].shape[1], computed_dtype(out.dtype)
    q, k, v = (grouped(x, groups) for x in operands)
    if 0 in shape:
        fill(ctx, out, 0)
        return
    bias = _bias(ctx, masking, real)
    spread = None if bias is None else grouped(bias.broadcast_to(shape), groups)
    stages = masking.stages(spread, real)
    logits, weights = (ctx.empty(shape, dtype) for dtype in (real, v.dtype))
    matmul(ctx, q, k.swapped(), grouped(logits, groups), stages[_BIASED_STAGE])
    softmax(ctx, logits, [3], weights)
    if bias is not None:
        sees_a_key = load(_sees_a_key(ctx, bias))
        compute(ctx, apply("Where", sees_a_key, load(weights), scalar(0, v.dtype)), weights)
    matmul(ctx, grouped(weights, groups), v, grouped(out, groups))
    if shown is not None and shown[0] == _WEIGHTS_STAGE:
        copy(ctx, weights, shown[1])
    elif shown is not None:
        matmul(ctx, q, k.swapped(), grouped(shown[1], groups), stages[shown[0]])


def _bias(ctx: Context, masking: Masking, real: DType) -> View | None:
    """What is added to the scores, with minus infinity for the hidden keys."""
    mask, band, keys = masking.mask, masking.band, masking.shape[3]
    if mask is None and band is None:
        return None
    value = scalar(0, real)
    shapes: list[tuple[int, ...]] = [(1, 1, 1, keys)]
    if mask is not None:
        mask = _over_all_keys(ctx, mask, keys, masking.reach)
        value = _as_bias(mask, real)
        shapes.append(mask.shape)
    if band is not None:
        first, end = (load(band.sliced(3, side, 1)) for side in (0, 1))
        key = load(ctx.constant(defer(np.arange, 0, keys, 1, INT32)))
        seen = apply("And", apply("LessOrEqual", first, key), apply("Less", key, end))
        value = apply("Where", seen, value, scalar(-np.inf, real))
        shapes.append((*band.shape[:3], 1))
    sizes = zip(*((1,) * (4 - len(shape)) + shape for shape in shapes), strict=True)
    return compute(ctx, value, ctx.empty([greatest(*each) for each in sizes], real))


def _over_all_keys(ctx: Context, mask: View, keys: int, reach: int) -> View:
    prepare_copy(ctx, mask.dtype)
    if reach == keys:
        return mask
    dtype = mask.dtype if mask.dtype.kind in "bf" else FLOAT32
    whole = ctx.empty((*mask.shape[:-1], keys), dtype)
    copy(ctx, mask, whole.sliced(-1, 0, reach))
    hidden = ctx.constant(np.array(False if dtype == BOOL else -np.inf, dtype))
    copy(ctx, hidden, whole.sliced(-1, reach, keys - reach))
    return whole


def _sees_a_key(ctx: Context, bias: View) -> View:
    value = cast(code("{0} == ({t}v)(-INFINITY) ? #0 : #1", bias.dtype, result(bias.dtype)), BOOL)
    largest = Reducer.extreme(bias.dtype, largest=True)
    return reduce(ctx, bias, [3], largest, empty_statistic(ctx, bias, [3], BOOL), value)
