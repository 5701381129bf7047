"""Merges chains of Reshape, Flatten, Squeeze and Unsqueeze."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node
from graphkit.ops import Trait
from graphkit.passes.optimizations.rewriter import Rewriter, is_read_only_by, rewrites
from graphkit.types import Array, Dim, Shape


def constant_target(rewriter: Rewriter, node: Node, source: Shape | None) -> Array | None:
    """A constant that reshapes a tensor of shape `source` as `node` does, on every run.

    It is for a Reshape without allowzero. The tensor has as many elements as the node's input.
    """
    wanted = _wanted_sizes(rewriter, node)
    return None if wanted is None else target_for(wanted, source)


def target_for(wanted: Sequence[Dim], source: Shape | None) -> Array | None:
    """A constant that gives a tensor of shape `source` some sizes, if there is one."""
    target: list[int | None] = []
    for axis, size in enumerate(wanted):
        if isinstance(size, int) and size != 0:
            target.append(size)
        else:
            is_copied = size is not None and source is not None and source[axis:][:1] == (size,)
            target.append(0 if is_copied else None)
    # -1 cannot be worked out beside a size that turns out to be 0.
    if target.count(None) == 1 and all(size is None or size > 0 for size in target):
        target[target.index(None)] = -1
    return None if None in target else np.array(target, np.int64)


def _wanted_sizes(rewriter: Rewriter, node: Node) -> Sequence[Dim] | None:
    """The sizes of a view's output. One may be -1, if the node itself has to work it out."""
    shape = rewriter.shape(node.outputs[0])
    target = node.input(1) if node.op_type == "Reshape" else None
    elements = None if target is None else rewriter.facts[target].elements
    if shape is None or elements is None:
        return shape
    return [-1 if asked == -1 else size for asked, size in zip(elements, shape, strict=True)]


@rewrites("Squeeze", "Unsqueeze")
def _merge_axes(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], "Squeeze", "Unsqueeze")
    if inner is None:
        return False
    first, second = _axes(rewriter, inner), _axes(rewriter, node)
    if not first or not second:
        return False
    data = inner.inputs[0]
    if inner.op_type != node.op_type:
        return first == second and rewriter.forward(node, data)
    # Count both lists on the side that has the most axes.
    outer, shifted = (first, second) if node.op_type == "Squeeze" else (second, first)
    for axis in outer:
        shifted = [each + (each >= axis) for each in shifted]
    axes = np.array(sorted(outer + shifted), np.int64)
    return rewriter.become(node, node.op_type, [data], {"axes": axes})


@rewrites(trait=Trait.RESHAPES)
def _merge_views(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], trait=Trait.RESHAPES)
    if inner is None:
        return False
    data = inner.inputs[0]
    source = rewriter.shape(data)
    if source is not None and source == rewriter.shape(node.outputs[0]):
        return rewriter.forward(node, data)
    if node.op_type == "Reshape" and node.attrs.get("allowzero"):
        return rewriter.become(node, "Reshape", [data, node.inputs[1]], node.attrs)
    if node.graph.opset < 5 or not is_read_only_by(node.inputs[0], node):
        return False
    target = constant_target(rewriter, node, source)
    return target is not None and rewriter.become(node, "Reshape", [data, target])


def _axes(rewriter: Rewriter, node: Node) -> list[int] | None:
    """The axes that a Squeeze or Unsqueeze names, counted from the front and in order."""
    axes = rewriter.integers(node, "axes")
    if axes is None or min(axes, default=0) >= 0:
        return axes and sorted(set(axes))
    shape = rewriter.shape(node.inputs[0] if node.op_type == "Squeeze" else node.outputs[0])
    return sorted({axis % len(shape) for axis in axes}) if shape else None
