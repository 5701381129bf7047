"""The ranges of sums: reductions, the layers of a network, and its norms."""

from __future__ import annotations

import math

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import integers_argument
from graphkit.ops.standard.linalg import parse_equation
from graphkit.passes.conversions.float16.ranges.arithmetic import product
from graphkit.passes.conversions.float16.ranges.estimates import (
    MAX_COUNT,
    ORDINARY,
    PEAK,
    Origin,
    Range,
    Step,
    combined,
)
from graphkit.passes.conversions.float16.ranges.intervals import ANYTHING, UNIT, ZERO, Interval
from graphkit.types import Dim

LAYERS = ("Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "MatMul")

_TRAINED_GAINS = (1 / 8, 8.0)
_TRAINED_INPUTS = (2.0**-6, 2.0**8)
"""A layer with such a gain and input is taken to give ordinary data, as training makes it do.

Gains are known only roughly, and their errors would otherwise multiply through a deep network.
"""
_USUAL_COUNT = 4096
_FEW_TERMS = 8
"""A sum of fewer counts, such as positions times frequencies, is still a count."""


def _count(dims: list[Dim]) -> int | None:
    sizes = [dim for dim in dims if isinstance(dim, int)]
    return max(math.prod(sizes), 1) if len(sizes) == len(dims) else None


def _reduced_count(node: Node) -> int | None:
    """How many elements a reduction, a cumulative sum or a scatter may fold into one."""
    is_scatter = node.op_type.startswith("Scatter")
    shape = node.inputs[2 if is_scatter else 0].shape
    axes = integers_argument(node, "axis" if node.op_type.startswith("Cum") else "axes")
    if shape is None or axes is None or any(not -len(shape) <= a < len(shape) for a in axes):
        return None
    return _count([shape[axis] for axis in axes] or list(shape))


def total(node: Node, terms: Range) -> Range:
    """The sum of some of a value's elements."""
    is_plain = all(isinstance(v, int | float | str | tuple) for v in node.attrs.stored.values())
    count = _reduced_count(node) if is_plain else None
    bounds = terms.bounds * Interval(1.0, count or MAX_COUNT)
    if terms.origin in (Origin.BOUNDED, Origin.COUNT):
        return Range.exactly(bounds, Origin.COUNT)
    # The terms' mean adds up, and their deviations mostly cancel.
    count, middle = count or _USUAL_COUNT, (terms.usual.low + terms.usual.high) / 2
    usual = Interval.around(terms.usual.width / 2 * math.sqrt(count))
    return Range(bounds, usual + Interval(middle, middle).scaled(count), Origin.STATISTIC)


def inner_size(node: Node) -> int | None:
    """How many products a layer adds up for each result."""
    first, second = (v.shape if (v := node.input(i)) is not None else None for i in (0, 1))
    if node.op_type == "Einsum":
        return _contracted_size(node)
    if node.op_type == "MatMul":
        left = _count([first[-1]]) if first else None
        return left or (_count([second[-2:][0]]) if second else None)
    if not second:
        return None
    if node.op_type == "Gemm":
        return _count([second[-1] if node.attrs.get("transB") == 1 else second[0]])
    return _count([second[0]] if node.op_type == "ConvTranspose" else list(second[1:]))


def _contracted_size(node: Node) -> int | None:
    equation = node.attrs["equation"]
    if not isinstance(equation, str):
        return None
    terms, result = parse_equation(equation, len(node.inputs))
    sizes: dict[str, Dim] = {}
    for term, value in zip(terms, node.inputs, strict=False):
        front, _, back = term.partition("...")
        shape = value.shape or [None] * len(term)
        sizes |= zip(front, shape, strict=False)
        sizes |= zip(back[::-1], shape[::-1], strict=False)
    return _count([size for label, size in sizes.items() if label not in result])


def layer(step: Step) -> Range:
    """A sum of products, plus a bias."""
    node, count = step.node, inner_size(step.node)
    if node.op_type == "Einsum" and len(step.given) != 2:
        return unknown(step).at_least(Origin.STATISTIC)
    x, weight = sorted(step.given[:2], key=lambda operand: operand.origin is Origin.BOUNDED)
    result = product(x, weight) if count == 1 else _sum_of_products(x, weight, count)
    if _unmoved(node.inputs[0]) is _unmoved(node.inputs[1]):
        squares = Interval.around((count or _USUAL_COUNT) * (x.magnitude / PEAK) ** 2)
        result = attrs.evolve(result, usual=result.usual | squares).at_least(Origin.STATISTIC)
    result = result.mapped(lambda y: y.scaled(step.attrs.get("alpha", 1.0)))
    if bias := step.argument(
        "C" if node.op_type == "Gemm" else "B" if "Conv" in node.op_type else ""
    ):
        bias = bias.mapped(lambda b: b.scaled(step.attrs.get("beta", 1.0)))
        result = combined(Interval.__add__, (result, bias))
    return result


def _sum_of_products(x: Range, weight: Range, count: int | None) -> Range:
    terms = combined(Interval.__mul__, (x, weight))
    bounds = terms.bounds * Interval(1.0, count or MAX_COUNT)
    if terms.origin is Origin.COUNT and (count or 1) < _FEW_TERMS:
        return Range(bounds, terms.usual * Interval(1.0, count or _FEW_TERMS), Origin.COUNT)
    if any(each.origin is Origin.DATA and each.bounds == UNIT for each in (x, weight)):
        return Range(bounds, terms.usual, Origin.DATA)  # shares, which take a weighted mean
    # Weights of one sign add up, and others mostly cancel.
    growth = (count or 1) ** (1.0 if weight.bounds.low * weight.bounds.high >= 0 else 0.5)
    gain = weight.magnitude * max(growth / weight.peak, 1 / PEAK)
    return attrs.evolve(_amplified(x, gain), bounds=bounds)


def _amplified(x: Range, gain: float) -> Range:
    is_trained = _TRAINED_GAINS[0] <= gain <= _TRAINED_GAINS[1]
    if is_trained and _TRAINED_INPUTS[0] <= x.magnitude <= _TRAINED_INPUTS[1]:
        return ORDINARY
    return Range(ANYTHING, Interval.around(x.magnitude * gain), Origin.DATA)


def _unmoved(value: Outlet) -> Outlet:
    while value.producer and value.producer.is_op("Transpose", "Reshape", "Identity"):
        value = value.producer.inputs[0]
    return value


def unknown(step: Step) -> Range:
    """An operator with no rule is taken for a layer that keeps the scale of its first input."""
    data = step.node.input(0)
    is_index = data is not None and data.dtype is not None and data.dtype.kind in "iub"
    return ORDINARY if is_index else _amplified(step.first, 1.0)


def normalized(x: Range, epsilon: float) -> Range:
    """Data over its own spread, which is ordinary unless `epsilon` outweighs the variance."""
    spread = math.hypot(x.variation / PEAK, math.sqrt(max(epsilon, 0.0)))
    return Range(ANYTHING, Interval.around(x.variation / spread if spread else 0.0), Origin.DATA)


def norm(step: Step) -> Range:
    """A norm in one node, with its scale and bias."""
    result = normalized(step.first, step.attrs.get("epsilon", 0.0))
    if step.node.schema is None or not step.node.schema.is_standard:
        return result
    return _scaled_and_shifted(result, step)


def _scaled_and_shifted(x: Range, step: Step) -> Range:
    scaled = product(x, scale) if (scale := step.input(1)) else x
    return combined(Interval.__add__, (scaled, step.input(2) or Range.exactly(ZERO)))


def batch_norm(step: Step) -> Range:
    """Its input may or may not be what the stored statistics describe, so both are allowed for."""
    described = _scaled_and_shifted(ORDINARY, step)
    scale, variance = step.node.inputs[1].value, step.node.inputs[4].value
    if scale is None or variance is None:
        return described
    with np.errstate(all="ignore"):
        gains = Range.of(scale / np.sqrt(variance.astype(float) + step.attrs.get("epsilon", 1e-5)))
    actual = _amplified(step.first, gains.magnitude / gains.peak)
    return attrs.evolve(described, usual=described.usual | actual.usual)
