"""Getting images into the layout that the window kernels read, and results out of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkit.providers.opencl.chains import Chain
from graphkit.providers.opencl.conv.geometry import MAX_AXES, channels_last, pixel_axes
from graphkit.providers.opencl.elementwise import copy, epilogue, prepare_copy
from graphkit.providers.opencl.nodes import shape_of
from graphkit.types import DType

if TYPE_CHECKING:
    from graphkit.ir import Outlet
    from graphkit.providers.opencl.expressions import Expr
    from graphkit.providers.opencl.lowering import Lowering
    from graphkit.providers.opencl.views import View

__all__ = ["image_chain", "is_image", "with_adjacent_channels"]


def is_image(value: Outlet) -> bool:
    """Whether a value has elements, a batch, channels and no more axes than windows can have."""
    shape = shape_of(value)
    return 1 <= len(shape) - 2 <= MAX_AXES and 0 not in shape


def with_adjacent_channels(ctx: Lowering, image: View, dtype: DType) -> View:
    """`image` as `dtype`, with each pixel's channels side by side. It copies only if it must."""
    prepare_copy(ctx, image.dtype)
    if image.dtype == dtype and (image.strides[1] == 1 or image.shape[1] == 1):
        return image
    result = ctx.empty(image.shape, dtype, channels_last(image.rank))
    copy(ctx, image, result)
    return result


def image_chain(ctx: Lowering, into: Outlet, rank: int, value: Expr | None = None) -> Chain:
    """The epilogue for a kernel whose rows are pixels and whose vectors run along channels."""
    return epilogue(ctx, into, rows=pixel_axes(rank), cols=(1,), value=value)
