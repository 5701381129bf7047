"""Instance, group and mean-variance normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkit.ir import Node
from graphkit.ops import Trait, checked_axes, has_trait
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, reshape
from graphkit.providers.opencl.ops.reducer import Reducer, empty_statistic, reduce
from graphkit.providers.opencl.ops.rows import normalize


def _mean(ctx: Context, x: View, axes: Sequence[int], term: str = "x") -> View:
    real = computed_dtype(x.dtype)
    value = apply("Div", result(real), scalar(math.prod(x.shape[axis] for axis in axes), real))
    return reduce(
        ctx, x, axes, Reducer(real, term=term), empty_statistic(ctx, x, axes, real), value
    )


def _centred(ctx: Context, x: View, mean: View) -> View:
    value = apply("Sub", cast(load(x), mean.dtype), load(mean))
    return compute(ctx, value, ctx.empty(x.shape, mean.dtype, x.order))


def _group_means(ctx: Context, x: View, width: int, term: str = "x") -> View:
    """For each channel, the mean over its group. Channels go first, as vectors can span them."""
    means = _mean(ctx, x, range(2, x.rank), term)
    if width == 1:
        return means
    split = (x.shape[0], x.shape[1] // width, width)
    return reshape(ctx, _mean(ctx, means.regrouped(split), [2]).broadcast_to(split), means.shape)


def _by_channel(ctx: Context, node: Node, index: int, width: int) -> Expr:
    """A scale or bias. In opset 18, GroupNormalization has one for each group."""
    values, (_, channels, *space) = ctx.view(input_of(node, index)), shape_of(input_of(node))
    repeats = width if has_trait(node.schema, Trait.OLD_MEANING) else 1
    if values.shape != (channels // repeats,):
        raise ValueError(f"input {index} has shape {list(values.shape)}, for {channels} channels")
    spread = values.regrouped((values.size, 1)).broadcast_to((values.size, repeats))
    return load(reshape(ctx, spread, (channels, *[1] * len(space))))


@lowers(
    "InstanceNormalization",
    "GroupNormalization",
    supports=lambda node, target: len(shape_of(input_of(node))) >= 2,
)
def _lower_group_normalization(ctx: Context, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.attrs.with_defaults()
    real, groups = computed_dtype(x.dtype), given.get("num_groups", x.shape[1])
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not form {groups} groups")
    width = x.shape[1] // groups
    scale, bias = (_by_channel(ctx, node, index, width) for index in (1, 2))

    def rescaled(standard: Expr) -> Expr:
        return cast(code("{0} * {1} + {2}", real, standard, scale, bias), x.dtype)

    if width == 1 and ctx.first_choice(("space is innermost", node.label), x.order[-1] > 1):
        value = rescaled(result(real))
        normalize(ctx, x, range(2, x.rank), given["epsilon"], output_of(node), value=value)
        return
    centred = _centred(ctx, x, _group_means(ctx, x, width))
    variance = load(_group_means(ctx, centred, width, "x * x"))
    inverse = code("#1 / sqrt({0} + {1})", real, variance, scalar(given["epsilon"], real))
    gain = compute(ctx, inverse, empty_statistic(ctx, x, range(2, x.rank), real))
    compute(ctx, rescaled(apply("Mul", load(centred), load(gain))), output_of(node))


@lowers("MeanVarianceNormalization")
def _lower_mean_variance_normalization(ctx: Context, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.attrs.with_defaults()
    axes = checked_axes(given["axes"], x.rank) or range(x.rank)
    centred = _centred(ctx, x, _mean(ctx, x, axes))
    variance, real = _mean(ctx, centred, axes, "x * x"), centred.dtype
    epsilon = scalar(given.get("epsilon", 1e-9), real)
    value = code("{0} / (sqrt({1}) + {2})", real, load(centred), load(variance), epsilon)
    compute(ctx, cast(value, x.dtype), output_of(node))
