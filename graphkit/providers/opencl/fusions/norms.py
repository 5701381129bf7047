"""Recognises layer and RMS normalisation in the elementary operators that exporters write."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    given_inputs,
    input_of,
    integers,
    is_op,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.rows import normalize

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet


@fuses("Sqrt")
def _find_normalization(root: Node, ctx: Lowering) -> Fusion | None:
    """d / sqrt(mean(d * d) + epsilon), where d is x, or x less its mean over the same axes."""
    add = input_of(root).producer
    if add is None or not is_op(add, "Add"):
        return None
    variance, constant = sorted(given_inputs(add), key=lambda outlet: outlet.tensor is not None)
    epsilon, mean = constant_number(constant), variance.producer
    axes = _mean_axes(mean)
    if epsilon is None or mean is None or axes is None:
        return None
    square = input_of(mean).producer
    deviation = _squared(square)
    if square is None or deviation is None or dtype_of(deviation).kind != "f":
        return None
    division = _division(ctx, deviation, output_of(root))
    shape = shape_of(deviation)
    if not division or shape_of(output_of(division[-1])) != shape or 0 in shape:
        return None
    if shape_of(output_of(square)) != shape:
        return None

    nodes = [square, mean, add, root, *division]
    centering = _centering(deviation, axes, nodes)
    x = input_of(centering[-1]) if centering else deviation

    def emit(ctx: Lowering) -> None:
        normalize(ctx, ctx.view(x), axes, epsilon, output_of(nodes[-1]), center=bool(centering))

    return Fusion([*centering, *nodes], emit)


def _mean_axes(node: Node | None) -> list[int] | None:
    """The axes of a ReduceMean that names them and keeps them."""
    if node is None or not is_op(node, "ReduceMean") or not node.attrs.get("keepdims", 1):
        return None
    axes, rank = integers(node, "axes", 1), len(shape_of(input_of(node)))
    return sorted({axis % rank for axis in axes}) if axes and rank else None


def _squared(node: Node | None) -> Outlet | None:
    """What a node squares."""
    if node is None:
        return None
    is_power = is_op(node, "Pow") and constant_number(node.inputs[1]) == 2
    is_product = is_op(node, "Mul") and node.inputs[0] is node.inputs[1]
    return node.inputs[0] if is_power or is_product else None


def _division(ctx: Lowering, dividend: Outlet, divisor: Outlet) -> list[Node]:
    """The nodes that divide one value by the other, directly or through the reciprocal."""
    node = ctx.sole_consumer(divisor)
    if node is None:
        return []
    is_div = is_op(node, "Div") and node.inputs[1] is divisor
    if is_div and node.inputs[0] is dividend:
        return [node]
    if not is_op(node, "Reciprocal") and not (is_div and constant_number(node.inputs[0]) == 1):
        return []
    product = ctx.sole_consumer(output_of(node))
    if product is not None and is_op(product, "Mul") and dividend in given_inputs(product):
        return [node, product]
    return []


def _centering(deviation: Outlet, axes: list[int], readers: list[Node]) -> list[Node]:
    """The ReduceMean and Sub that make `deviation`, if only `readers` need what they compute."""
    sub = deviation.producer
    if sub is None or not is_op(sub, "Sub"):
        return []
    average = input_of(sub, 1)
    mean = average.producer
    if mean is None or _mean_axes(mean) != axes or input_of(mean) is not input_of(sub):
        return []
    is_private = set(deviation.consumers) <= set(readers) and set(average.consumers) == {sub}
    return [mean, sub] if is_private and not deviation.is_output and not average.is_output else []
