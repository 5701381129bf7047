"""Gather."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkit.providers.opencl.codegen.matrix_stacks import Frame, streaming_tiling
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of, tensor_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import dense, epilogue, framed, raw, reshape

if TYPE_CHECKING:
    from graphkit.ir import Node


@lowers("Gather")
def _lower_gather(ctx: Lowering, node: Node) -> None:
    data, outlet = ctx.view(input_of(node)), output_of(node)
    axis = node.attrs.get("axis", 0) % data.rank
    size, rank = data.shape[axis], len(shape_of(outlet))
    known = tensor_of(input_of(node, 1))
    if known is not None and known.shape == () and -size <= int(known.numpy()) < size:
        picked = data.sliced(axis, int(known.numpy()) % size, 1)
        ctx.bind(outlet, reshape(ctx, picked, shape_of(outlet)))
        return

    indices = dense(ctx, ctx.view(input_of(node, 1)))
    frame = Frame.of(data.rank, [axis], range(axis + 1, data.rank))
    shape, operands = frame.describe(framed(ctx, data, frame))
    flag = ctx.error_flag(f"an index is out of range for an axis of size {size}")
    after = axis + indices.rank
    # No epilogue: what is added to an embedding often broadcasts it, but only at some sizes.
    out_frame = Frame.of(rank, range(axis, after), range(after, rank))
    out = ctx.destination(outlet, accept=out_frame.fits)
    chain = epilogue(ctx, raw(out), out_frame.rows, out_frame.cols)
    source = kernel_source(
        "gather.cl",
        **type_defines("X", chain.out.dtype),
        **type_defines("INDEX", indices.dtype),
        **chain.defines,
    )
    blocks = streaming_tiling(ctx.target, chain.shape)
    ctx.launch_items(source, [*operands, shape, indices, flag, blocks, *chain.args], blocks[-1])
