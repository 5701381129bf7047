"""Merges chains of Slice."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from graphkit.ir import Node
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites

_Bounds: TypeAlias = tuple[int, int, int]
"""A start, an end and a step."""
_ARGUMENTS = ("starts", "ends", "axes", "steps")
_INT64_MAX = 2**63 - 1


@rewrites("Slice")
def _merge(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.sole_source(node, node.inputs[0], "Slice")
    if inner is None:
        return False
    merged, second = _bounds(rewriter, inner), _bounds(rewriter, node)
    if not merged or not second:
        return False
    for axis, bounds in second.items():
        both = _compose(merged[axis], bounds) if axis in merged else bounds
        if both is None:
            return False
        merged[axis] = both
    axes = sorted(merged)
    starts, ends, steps = zip(*(merged[axis] for axis in axes), strict=True)
    lists = dict(zip(_ARGUMENTS, np.array([starts, ends, axes, steps], np.int64), strict=True))
    if node.graph.opset < 10:
        del lists["steps"]
    return rewriter.become(node, "Slice", [inner.inputs[0]], lists)


def _bounds(rewriter: Rewriter, node: Node) -> dict[int, _Bounds] | None:
    """The bounds on each sliced axis, counted from the front, if they are constants."""
    starts, ends, axes, steps = (rewriter.integers(node, name) for name in _ARGUMENTS)
    if starts is None or ends is None or axes is None or steps is None:
        return None
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    if min(axes, default=0) < 0:
        shape = rewriter.shape(node.inputs[0])
        if not shape:
            return None
        axes = [axis % len(shape) for axis in axes]
    if len({len(each) for each in (starts, ends, steps, axes, set(axes))}) > 1:
        return None
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def _compose(first: _Bounds, second: _Bounds) -> _Bounds | None:
    """Two slices of one axis as one, if neither counts from the end or goes backwards."""
    if min(*first, *second) < 0:
        return None
    offset, limit, stride = first
    start, end, step = second
    bounds = offset + start * stride, min(limit, offset + end * stride), stride * step
    return bounds if max(bounds) <= _INT64_MAX else None
