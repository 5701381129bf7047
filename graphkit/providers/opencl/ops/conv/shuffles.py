"""Channel shuffles, which models write as Reshape, Transpose, Reshape."""

from __future__ import annotations

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import shape_of


def shuffle_after(ctx: Context, image: Outlet, groups: int) -> list[Node]:
    """The three nodes that alone read an image and interleave its `groups`, or none."""
    nodes, value = [], image
    for op_type in ("Reshape", "Transpose", "Reshape"):
        node = ctx.sole_consumer(value)
        if node is None or not node.is_op(op_type):
            return []
        nodes.append(node)
        value = node.outputs[0]
    batch, channels, *sizes = shape_of(image)
    split, swap, _ = nodes
    is_shuffle = (
        groups > 1
        and shape_of(split.outputs[0]) == (batch, groups, channels // groups, *sizes)
        and list(swap.attrs.get("perm", ())) == [0, 2, 1, *range(3, len(sizes) + 3)]
        and shape_of(value) == shape_of(image)
    )
    return nodes if is_shuffle else []
