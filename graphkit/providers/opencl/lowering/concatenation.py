"""Finds concatenations that keep growing, as in DenseNet, so that they can share one buffer."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.providers.opencl.lowering.nodes import given_inputs, output_of, shape_of


def axis_of(concat: Node) -> int:
    """The axis that a Concat joins, counted from the front."""
    return int(concat.attrs["axis"]) % len(shape_of(output_of(concat)))


def extension_of(concat: Node) -> Node | None:
    """The shortest Concat that starts with this one's result, or with its inputs, and goes on."""
    joined, parts = output_of(concat), given_inputs(concat)

    def extends(node: Node) -> bool:
        if not node.is_op("Concat") or output_of(node).is_output:
            return False
        longer = given_inputs(node)
        starts_alike = longer[0] is joined or (
            len(longer) > len(parts) and all(a is b for a, b in zip(parts, longer, strict=False))
        )
        return starts_alike and axis_of(node) == axis_of(concat)

    if joined.is_output:
        return None
    candidates = filter(extends, [*joined.consumers, *parts[-1].consumers])
    return min(candidates, key=lambda node: shape_of(output_of(node)), default=None)
