"""Channel shuffles, which models write as Reshape, Transpose, Reshape."""

from __future__ import annotations

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.conv.geometry import channels_last
from graphkit.providers.opencl.ops.elementwise import copy, prepare_copy, reshape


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


def _merges_channels(node: Node, target: Target) -> bool:
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    return len(before) > 3 and after == (before[0], before[1] * before[2], *before[3:])


@lowers("Reshape", supports=_merges_channels, priority=1)
def _lower_merged_channels(ctx: Context, node: Node) -> None:
    """A Reshape that must copy a channels-last image keeps it channels-last."""
    source, output = ctx.view(node.inputs[0]), node.outputs[0]
    shape = shape_of(output)
    if source.order[-1] not in (1, 2) or source.reshaped(shape) is not None:
        ctx.bind(output, reshape(ctx, source, shape))
        return
    target = ctx.output(output, channels_last(len(shape))).regrouped(source.shape)
    prepare_copy(ctx, source.dtype)
    copy(ctx, source, target)
