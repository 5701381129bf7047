"""Getting images into the layout that the window kernels read, and results out of them."""

from __future__ import annotations

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.ops.conv.geometry import MAX_AXES, channels_last, pixel_axes
from graphkit.providers.opencl.ops.elementwise import copied, epilogue, prepare_copy
from graphkit.types import DType


def reads_image(node: Node) -> bool:
    """Whether a node's input has no more axes than windows can, and elements if its result has."""
    shape = shape_of(node.inputs[0])
    has_source = 0 not in shape or 0 in shape_of(node.outputs[0])
    return has_source and 1 <= len(shape) - 2 <= MAX_AXES


def with_adjacent_channels(ctx: Context, image: View, dtype: DType) -> View:
    """`image` as `dtype`, with each pixel's channels side by side. It copies only if it must."""
    prepare_copy(ctx, image.dtype)
    if image.dtype == dtype and (image.strides[1] == 1 or image.shape[1] == 1):
        return image
    return copied(ctx, image, channels_last(image.rank), dtype)


def image_chain(ctx: Context, into: Outlet, rank: int, value: Expr | None = None) -> Chain:
    """The epilogue for a kernel whose rows are pixels and whose vectors run along channels."""
    return epilogue(ctx, into, rows=pixel_axes(rank), cols=(1,), value=value)
