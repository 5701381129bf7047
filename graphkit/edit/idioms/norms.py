"""Layer and RMS normalisation, without the scale and bias that may follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ir.matching import Facts, Formula, Match, either, inferred


@Formula
def _normalized(x: Outlet, *, axes: Any, epsilon: Any) -> Outlet:
    deviation = either(x - x.reduce_mean(axes), x)
    variance = either(deviation * deviation, deviation**2).reduce_mean(axes)
    spread = (variance + epsilon).sqrt()
    return either(deviation / spread, deviation * either(spread.reciprocal(), 1 / spread))


@attrs.frozen
class Norm:
    """`x` divided by its root mean square, after subtracting its mean if `is_centred`."""

    x: Outlet
    axes: list[int]
    """Counted from the front, and sorted."""
    epsilon: float
    is_centred: bool
    match: Match


def norms_at(node: Node, facts: Facts = inferred) -> Iterator[Norm]:
    """Each way to read a node as a norm's last. A layer norm is also an RMS norm of x - mean."""
    for match in _normalized.matches_at(node, facts):
        x, epsilon = match["x"], np.asarray(match["epsilon"])
        rank = len(facts(x).shape or ())
        if rank and match["axes"] and epsilon.size == 1 and epsilon.ndim <= rank:
            axes = sorted({axis % rank for axis in match["axes"]})
            is_centred = any(member.op_type == "Sub" for member in match.nodes)
            yield Norm(x, axes, float(epsilon.item()), is_centred, match)


def centring(value: Outlet) -> list[Node]:
    """The ReduceMean and Sub of a value from which any mean was subtracted, as a norm's start is.

    This asks less than a pattern can: the axes may be computed, or be a function's attribute.
    """
    difference = value.producer
    if difference is None or not difference.is_op("Sub"):
        return []
    mean = difference.inputs[1].producer
    return [mean, difference] if mean is not None and mean.is_op("ReduceMean") else []
