"""Reshapes. One that needs a copy shares it with the transposes and reshapes that follow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphkit.ir import Node
from graphkit.providers.opencl.codegen.views import View, merge_axes
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import copy, prepare_copy, reshape

_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class _Factored(NamedTuple):
    """A value that no view describes: each of its axes is some neighbouring axes of `view`."""

    view: View
    axes: list[range]

    def transposed(self, permutation: Sequence[int]) -> _Factored:
        moved = [self.axes[axis] for axis in permutation]
        axes, start = [], 0
        for factors in moved:
            axes.append(range(start, start := start + len(factors)))
        return _Factored(self.view.transposed([n for factors in moved for n in factors]), axes)


def _factored(view: View, shape: Sequence[int]) -> _Factored | None:
    """A view under another shape, unless an axis of that would cut across one of its own."""
    runs = merge_axes([view], range(view.rank))
    left = [math.prod([view.shape[axis] for axis in run]) for run in reversed(runs)]
    sizes: list[int] = []
    axes = []
    for size in shape:
        start, rest = len(sizes), size
        while rest > 1:
            factor = left[-1] if rest % left[-1] == 0 else rest
            if left[-1] % factor:
                return None
            sizes.append(factor)
            rest, left[-1] = rest // factor, left[-1] // factor
            if left[-1] == 1:
                left.pop()
        axes.append(range(start, len(sizes)))
    return _Factored(view.regrouped(sizes), axes)


@lowers(*_RESHAPES)
def _lower_reshape(ctx: Context, node: Node) -> None:
    source, outlet = ctx.view(input_of(node)), output_of(node)
    prepare_copy(ctx, source.dtype)
    view = source.reshaped(shape_of(outlet))
    if view is not None or (value := _factored(source, shape_of(outlet))) is None:
        ctx.bind(outlet, view or reshape(ctx, source, shape_of(outlet)))
        return
    value, nodes = _through_rearrangements(ctx, node, value)
    for each in nodes[1:]:
        ctx.take(each)
    outlet, rank = output_of(nodes[-1]), len(value.axes)
    # An image that had its channels side by side keeps them so, which convolutions want.
    is_image = rank > 2 and value.view.order[-1] in value.axes[1] and not outlet.is_output
    target = ctx.output(outlet, (0, *range(2, rank), 1) if is_image else None)
    copy(ctx, value.view, target.regrouped(value.view.shape))


def _through_rearrangements(
    ctx: Context, first: Node, value: _Factored
) -> tuple[_Factored, list[Node]]:
    """The longest run of reshapes and transposes that ends in a reshape, and its result."""
    nodes, longest = [first], (value, [first])
    outlet = output_of(first)
    while (node := ctx.sole_consumer(outlet)) is not None and node.inputs[0] is outlet:
        nodes.append(node)
        if node.is_op("Transpose"):
            value = value.transposed(node.attrs.get("perm") or range(len(value.axes))[::-1])
        elif node.is_op(*_RESHAPES) and (
            reshaped := _factored(value.view, shape_of(output_of(node)))
        ):
            value, longest = reshaped, (reshaped, nodes.copy())
        else:
            break
        outlet = output_of(node)
    return longest
