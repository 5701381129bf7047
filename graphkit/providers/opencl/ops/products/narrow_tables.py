"""Gather from a table that is stored narrow. Only the slices that are wanted are widened."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node
from graphkit.providers.narrow import Narrow, NarrowTensor, narrow_form
from graphkit.providers.opencl.codegen.expressions import result
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes, blocks_in
from graphkit.providers.opencl.codegen.sources import type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import input_of, output_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import dense, epilogue, launch_streaming
from graphkit.providers.opencl.ops.products.panels import widening
from graphkit.types import FLOAT32, Array


def _is_narrow(node: Node, target: Target) -> bool:
    narrow = narrow_form(input_of(node).tensor)
    return narrow is not None and narrow.data.nbytes <= MAX_ELEMENTS


@lowers("Gather", supports=_is_narrow, priority=1)
def _lower_narrow_gather(ctx: Context, node: Node) -> None:
    table, outlet = input_of(node).tensor, output_of(node)
    assert isinstance(table, NarrowTensor)
    narrow = table.narrow
    axis, indices = node.attrs.get("axis", 0) % 2, dense(ctx, ctx.view(input_of(node, 1)))
    size, rank = table.shape[axis], indices.rank + 1
    order = 1 if axis == narrow.transposed else -1
    data = ctx.once("as stored", [narrow.data], lambda: ctx.shared(narrow.stored_bytes()))
    parameters = ctx.once("scales and zeros", [table], lambda: ctx.shared(_parameters(narrow)))
    args: list[Argument] = [data.storage, (narrow.pitch, 1)[::order], parameters.storage]
    args += [narrow.block[::order], (blocks_in(narrow.shape[1], narrow.block[1]), 1)[::order]]
    flag = ctx.error_flag(f"an index is out of range for an axis of size {size}")
    matrix = MatrixAxes.of(rank, range(axis, axis + indices.rank), [0 if axis else rank - 1])
    out = ctx.destination(outlet, accept=matrix.fits)
    chain = epilogue(ctx, out, matrix.rows, matrix.cols, result(FLOAT32))
    reading: dict[str, object] = {"BITS": narrow.bits, "SIGN_BIT": narrow.sign_bit}
    defines = reading if narrow.holds_levels else widening(narrow.dtype)
    launch_streaming(
        ctx, "ops/gather_narrow.cl", [*args, size, indices, flag], chain,
        **defines, **type_defines("INDEX", indices.dtype),
    )  # fmt: skip


def _parameters(narrow: Narrow) -> Array:
    return np.stack(narrow.parameters(), axis=-1)
