"""The gathers and the scatters. All but Gather itself address data by tuples of indices."""

from __future__ import annotations

import attrs

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import load, result
from graphkit.providers.opencl.codegen.formulas import cast
from graphkit.providers.opencl.codegen.matrix_stacks import MAX_OUTER_AXES, MatrixAxes, tiling
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of, tensor_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import (
    as_bits,
    as_matrices,
    compute,
    copy,
    dense,
    epilogue,
    fill,
    launch_streaming,
    reshape,
    widened,
)
from graphkit.types import INT32
from graphkit.types.tracing import defer

_LARGE_TABLE = 1 << 22
_CPU_SCATTER_COLUMNS = 256
# One work-item may have to apply an update from every row, and a GPU's kernels must end soon.
_GPU_SCATTER_ROWS = 1 << 14
_COMBINERS = {
    "none": "b",
    "add": "a + b",
    "mul": "a * b",
    "max": "(a > b || a != a) ? a : b",
    "min": "(a < b || a != a) ? a : b",
}


@attrs.frozen
class Addressing:
    """For each element of some work: its place in the data, before the tuple at `tuples` moves it.

    Elements that can reach the same place differ only along the `free` axes.
    """

    places: View
    tuples: View
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    free: tuple[int, ...]

    @classmethod
    def of_elements(cls, data: View, indices: View, axis: int) -> Addressing:
        """Each index replaces its own coordinate on `axis`."""
        axis %= data.rank
        others = [other for other in range(data.rank) if other != axis]
        if indices.rank != data.rank or any(indices.shape[n] > data.shape[n] for n in others):
            raise ValueError(_misfit(data, indices))
        strides = (*data.strides[:axis], 0, *data.strides[axis + 1 :])
        places = attrs.evolve(data, shape=indices.shape, strides=strides)
        return cls(places, indices, (data.shape[axis],), (data.strides[axis],), (axis,))

    @classmethod
    def of_slices(cls, data: View, indices: View, batch: int = 0) -> Addressing:
        """Each tuple, along the last axis of dense indices, picks a slice within its batch."""
        if batch >= indices.rank or data.shape[:batch] != indices.shape[:batch]:
            raise ValueError(_misfit(data, indices))
        end, free = batch + indices.shape[-1], tuple(range(batch, indices.rank - 1))
        if end > data.rank:
            raise ValueError(_misfit(data, indices))
        shape = indices.shape[:-1] + data.shape[end:]
        strides = data.strides[:batch] + (0,) * len(free) + data.strides[end:]
        tuple_strides = indices.strides[:-1] + (0,) * (data.rank - end)
        return cls(
            attrs.evolve(data, shape=shape, strides=strides),
            attrs.evolve(indices, shape=shape, strides=tuple_strides),
            data.shape[batch:end],
            data.strides[batch:end],
            free,
        )

    def arguments(
        self, ctx: Context, matrix: MatrixAxes, *others: View
    ) -> tuple[tuple[int, ...], list[Argument]]:
        """The described shape, and ADDRESSING_PARAMETERS followed by the other views."""
        shape, operands = matrix.describe(self.places, self.tuples, *others)
        flag = ctx.error_flag(defer(_out_of_range, *self.sizes))
        moves: list[Argument] = [len(self.sizes), self.sizes, self.strides, flag]
        return shape, [shape, *operands[:4], *moves, *operands[4:]]

    @property
    def defines(self) -> dict[str, str]:
        """The macros that addressing.cl needs."""
        data, index = self.places.dtype, self.tuples.dtype
        return {**type_defines("DATA", data), **type_defines("INDEX", index)}


def _out_of_range(*sizes: int) -> str:
    return f"an index is out of range for an axis of size {' or '.join(map(str, sizes))}"


def _misfit(data: View, indices: View) -> str:
    return f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"


def take(ctx: Context, addressing: Addressing, into: Outlet | View) -> View:
    """The addressed elements."""
    shape = shape_of(into)
    matrix = MatrixAxes.innermost(shape, range(len(shape)))
    _, args = addressing.arguments(ctx, matrix)
    value = result(addressing.places.dtype)
    chain = epilogue(ctx, into, matrix.rows, matrix.cols, value, range(len(shape)))
    launch_streaming(ctx, "ops/take.cl", args, chain, **addressing.defines)
    return chain.out


def _addressing(ctx: Context, node: Node, data: View) -> Addressing:
    indices = ctx.view(input_of(node, 1))
    if node.op_type.endswith("ND"):
        return Addressing.of_slices(data, dense(ctx, indices), node.attrs.get("batch_dims", 0))
    return Addressing.of_elements(data, indices, node.attrs.get("axis", 0))


def _supports(node: Node, target: Target) -> bool:
    ranks = [len(shape_of(outlet)) for outlet in (*node.inputs, output_of(node))]
    return max(ranks) <= MAX_OUTER_AXES + 2 and node.attrs.get("reduction", "none") in _COMBINERS


def _table(ctx: Context, outlet: Outlet) -> View:
    """A large constant that is another's transpose, as a tied embedding is, is read as it lies."""
    tensor = tensor_of(outlet)
    if tensor is None or len(tensor.shape) != 2 or tensor.size < _LARGE_TABLE:
        return ctx.view(outlet)
    array = tensor.numpy()
    if array.flags.c_contiguous or not array.flags.f_contiguous:
        return ctx.view(outlet)
    return ctx.once("transposed table", [tensor], lambda: ctx.shared(array.T).swapped())


@lowers("Gather")
def _lower_gather(ctx: Context, node: Node) -> None:
    data, outlet = _table(ctx, input_of(node)), output_of(node)
    axis = node.attrs.get("axis", 0) % data.rank
    size, rank = data.shape[axis], len(shape_of(outlet))
    known = tensor_of(input_of(node, 1))
    if known is not None and known.shape == () and -size <= int(known.numpy()) < size:
        picked = data.sliced(axis, int(known.numpy()) % size, 1)
        ctx.bind(outlet, reshape(ctx, picked, shape_of(outlet)))
        return

    indices = dense(ctx, ctx.view(input_of(node, 1)))
    matrix = MatrixAxes.of(data.rank, [axis], range(axis + 1, data.rank))
    shape, operands = matrix.describe(as_matrices(ctx, data, matrix))
    flag = ctx.error_flag(defer(_out_of_range, size))
    after = axis + indices.rank
    # No epilogue: what is added to an embedding often broadcasts it, but only at some sizes.
    out_matrix = MatrixAxes.of(rank, range(axis, after), range(after, rank))
    out = ctx.destination(outlet, accept=out_matrix.fits)
    chain = epilogue(ctx, as_bits(out), out_matrix.rows, out_matrix.cols)
    types = type_defines("X", chain.out.dtype) | type_defines("INDEX", indices.dtype)
    launch_streaming(ctx, "ops/gather.cl", [*operands, shape, indices, flag], chain, **types)


@lowers("GatherElements", "GatherND", supports=_supports)
def _lower_gather_by_tuples(ctx: Context, node: Node) -> None:
    take(ctx, _addressing(ctx, node, ctx.view(input_of(node))), output_of(node))


@lowers("Scatter", "ScatterElements", "ScatterND", supports=_supports)
def _lower_scatter(ctx: Context, node: Node) -> None:
    data, updates = ctx.view(input_of(node)), ctx.view(input_of(node, 2))
    reduction = node.attrs.get("reduction", "none")
    # A reduction of float16 is rounded once, at the end.
    dtype = data.dtype if reduction == "none" else computed_dtype(data.dtype)
    out = ctx.empty(data.shape, dtype)
    copy(ctx, data, out)
    if reduction == "none":
        _scatter(ctx, node, as_bits(out), as_bits(updates), reduction)
    else:
        _scatter(ctx, node, out, widened(ctx, updates), reduction)
    if dtype == data.dtype:
        ctx.bind(output_of(node), out)
    else:
        compute(ctx, cast(load(out), data.dtype), output_of(node))


def _scatter(ctx: Context, node: Node, out: View, updates: View, reduction: str) -> None:
    addressing = _addressing(ctx, node, out)
    shape = addressing.places.shape
    if updates.shape != shape:
        raise ValueError(f"updates must have shape {list(shape)}, not {list(updates.shape)}")
    others = [axis for axis, size in enumerate(shape) if size != 1 and axis not in addressing.free]
    matrix = MatrixAxes.of(len(shape), addressing.free, others[-1:])
    described, args = addressing.arguments(ctx, matrix, as_matrices(ctx, updates, matrix))
    combine = "a | b" if (reduction, out.dtype.kind) == ("add", "b") else _COMBINERS[reduction]
    defines = {"COMBINE(a, b)": f"({combine})", **addressing.defines}
    if ctx.target.family == "cpu":
        blocks = tiling(described, max(described[-3], 1), _CPU_SCATTER_COLUMNS)
        source = kernel_source("ops/scatter_cpu.cl", **defines)
        ctx.launch_items(source, [*args, blocks], blocks[-1])
        return
    heads, links = ctx.empty(out.shape, INT32), ctx.empty(shape, INT32)
    fill(ctx, heads, -1)
    source = kernel_source("ops/scatter_gpu.cl", REDUCES=reduction != "none", **defines)
    rows, cols, matrices = described[-3:]
    for first in range(0, rows, _GPU_SCATTER_ROWS):
        count = min(_GPU_SCATTER_ROWS, rows - first)
        band: list[Argument] = [heads.storage, links.storage, first, count]
        for applies in (False, True):
            ctx.launch_items(source, [*args, *band, applies], matrices * count * cols)
