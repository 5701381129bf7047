"""Instance, group and mean-variance normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphkit.ops.kernels.support import checked_axes
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of, version_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, reshape
from graphkit.providers.opencl.ops.reducer import Reducer, reduce, statistic
from graphkit.providers.opencl.ops.rows import normalize
from graphkit.providers.opencl.ops.support import naming_node, regrouped

if TYPE_CHECKING:
    from graphkit.ir import Node


def _mean(ctx: Lowering, x: View, axes: Sequence[int], term: str = "x") -> View:
    real = computed_dtype(x.dtype)
    value = apply("Div", result(real), scalar(math.prod(x.shape[axis] for axis in axes), real))
    return reduce(ctx, x, axes, Reducer(real, term=term), statistic(ctx, x, axes, real), value)


def _centred(ctx: Lowering, x: View, mean: View) -> View:
    value = apply("Sub", cast(load(x), mean.dtype), load(mean))
    return compute(ctx, value, ctx.empty(x.shape, mean.dtype, x.order))


def _group_means(ctx: Lowering, x: View, width: int, term: str = "x") -> View:
    """For each channel, the mean over its group. Channels go first, as vectors can span them."""
    means = _mean(ctx, x, range(2, x.rank), term)
    if width == 1:
        return means
    split = (x.shape[0], x.shape[1] // width, width)
    return reshape(ctx, _mean(ctx, regrouped(means, split), [2]).broadcast_to(split), means.shape)


def _by_channel(ctx: Lowering, node: Node, index: int, width: int) -> Expr:
    """A scale or bias. In opset 18, GroupNormalization has one for each group."""
    values, (_, channels, *space) = ctx.view(input_of(node, index)), shape_of(input_of(node))
    repeats = width if node.op_type == "GroupNormalization" and version_of(node) < 21 else 1
    if values.shape != (channels // repeats,):
        raise ValueError(f"input {index} has shape {list(values.shape)}, for {channels} channels")
    spread = regrouped(values, (values.size, 1)).broadcast_to((values.size, repeats))
    return load(reshape(ctx, spread, (channels, *[1] * len(space))))


@lowers(
    "InstanceNormalization",
    "GroupNormalization",
    supports=lambda node, target: len(shape_of(input_of(node))) >= 2,
)
def _lower_group_normalization(ctx: Lowering, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.attrs.with_defaults()
    real, groups = computed_dtype(x.dtype), given.get("num_groups", x.shape[1])
    with naming_node(node):
        if groups < 1 or x.shape[1] % groups:
            raise ValueError(f"{x.shape[1]} channels do not form {groups} groups")
        width = x.shape[1] // groups
        scale, bias = (_by_channel(ctx, node, index, width) for index in (1, 2))

    def rescaled(standard: Expr) -> Expr:
        return cast(code("{0} * {1} + {2}", real, standard, scale, bias), x.dtype)

    if width == 1 and ctx.remembered(("space is innermost", node.label), x.order[-1] > 1):
        value = rescaled(result(real))
        normalize(ctx, x, range(2, x.rank), given["epsilon"], output_of(node), value=value)
        return
    centred = _centred(ctx, x, _group_means(ctx, x, width))
    variance = load(_group_means(ctx, centred, width, "x * x"))
    inverse = code("#1 / sqrt({0} + {1})", real, variance, scalar(given["epsilon"], real))
    gain = compute(ctx, inverse, statistic(ctx, x, range(2, x.rank), real))
    compute(ctx, rescaled(apply("Mul", load(centred), load(gain))), output_of(node))


@lowers("MeanVarianceNormalization")
def _lower_mean_variance_normalization(ctx: Lowering, node: Node) -> None:
    x, given = ctx.view(input_of(node)), node.attrs.with_defaults()
    with naming_node(node):
        axes = checked_axes(given["axes"], x.rank) or range(x.rank)
    centred = _centred(ctx, x, _mean(ctx, x, axes))
    variance, real = _mean(ctx, centred, axes, "x * x"), centred.dtype
    epsilon = scalar(given.get("epsilon", 1e-9), real)
    value = code("{0} / (sqrt({1}) + {2})", real, load(centred), load(variance), epsilon)
    compute(ctx, cast(value, x.dtype), output_of(node))
