"""Adapters to an older opset for operators that move elements without changing them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from graphkit.edit.patch import remove_unused
from graphkit.ir import Outlet
from graphkit.ir.doors import editing
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch, downgrade
from graphkit.passes.conversions.opset.downgrades import inputs_to_attributes
from graphkit.types import INT64, Dim, dims, is_float


@downgrade(14, "Reshape")
def _keep_zero_sizes(patch: OpsetPatch) -> None:
    """Without allowzero, a 0 in the new shape copies the input's size on that axis."""
    if not patch.take("allowzero"):
        return
    source, target = patch.fact().shape, patch.fact(1).elements
    if source is not None and all(map(_is_nonzero, source)):
        return
    if target is not None:
        open_axes = [axis for axis, size in enumerate(target) if not _is_nonzero(size)]
        copied = (*(source or ()), *[None] * len(target))
        # A shape that holds -1 may not also hold a 0.
        if -1 in target or all(dims.equal(target[axis], copied[axis]) for axis in open_axes):
            return
        sizes = [-1 if axis in open_axes else size for axis, size in enumerate(target)]
        if len(open_axes) == 1 and all(isinstance(size, int) for size in sizes):
            computed = patch.node.input(1)
            patch.set_input(1, sizes)
            remove_unused([computed])
            return
    patch.spell(lambda x, shape: x.reshape(shape, allowzero=True))


def _is_nonzero(size: Dim) -> bool:
    return dims.unequal(size, 0)


@downgrade(15, "Shape")
def _slice_the_shape(patch: OpsetPatch) -> None:
    start, end = patch.take("start"), patch.take("end")
    if start or end is not None:
        patch.spell(lambda x: x.shape_of(start, end))


@downgrade(8, "Expand")
def _expand_by_product(patch: OpsetPatch) -> None:
    patch.spell(Outlet.expand)


@downgrade(9, "ConstantOfShape")
def _expand_a_constant(patch: OpsetPatch) -> None:
    value = np.reshape(patch.attr("value", np.float32(0)), ())
    patch.become("Expand", value, patch.node.input(0))


@downgrade(9, "Flatten")
def _flatten_by_reshaping(patch: OpsetPatch) -> None:
    if patch.fact().dtype is None or is_float(patch.dtype()):
        return
    axis, rank = patch.attr("axis"), patch.rank()

    def flatten(x: Outlet) -> Outlet:
        sizes = [math.prod(map(x.dim, axes)) for axes in (range(axis), range(axis, rank))]
        return x.reshape(sizes, allowzero=True)

    patch.spell(flatten)


@downgrade(14, "Trilu")
def _mask_a_triangle(patch: OpsetPatch) -> None:
    triangle = Outlet.triu if patch.attr("upper") else Outlet.tril
    if patch.node.input(1) is None or patch.fact(1).array is not None:
        patch.spell(lambda x, *_: triangle(x, *patch.integers(1)))
    else:
        patch.spell(triangle)


@downgrade(11, "Pad")
def _pads_to_attributes(patch: OpsetPatch) -> None:
    value = patch.constant(2)
    if value is not None and not np.array_equal(value.astype(np.float32), value, equal_nan=True):
        raise ObstacleError("it pads with a number that a float32 cannot hold")
    inputs_to_attributes(patch)


@downgrade(18, "Pad")
def _pad_every_axis(patch: OpsetPatch) -> None:
    if patch.node.input(3) is not None:
        axes, mode, known = patch.integers(3), patch.attr("mode"), patch.fact(1).array
        patch.spell(
            lambda x, pads, fill, _: x.pad(
                pads if known is None else known, fill, mode=mode, axes=axes
            )
        )


@downgrade(19, "Pad")
def _wrap_by_gathering(patch: OpsetPatch) -> None:
    if patch.attr("mode") != "wrap":
        return
    axes = patch.integers(3) or range(patch.rank())
    widths = np.reshape(patch.integers(1), (2, -1)).T.tolist()
    if np.min(widths, initial=0) < 0:
        raise ObstacleError("it both wraps and crops")

    def wrap(x: Outlet, *_: Outlet) -> Outlet:
        for axis, (before, after) in zip(axes, widths, strict=True):
            if before or after:
                size = x.dim(axis)
                x = x.gather((editing.positions(size + before + after) - before) % size, axis)
        return x

    patch.spell(wrap)


@downgrade(13, "Split")
def _split_by_slicing(patch: OpsetPatch) -> None:
    if patch.node.input(1) is None or patch.fact(1).array is not None:
        inputs_to_attributes(patch)
        return
    axis, count = patch.attr("axis"), len(patch.node.outputs)

    def parts(x: Outlet, sizes: Outlet) -> list[Outlet]:
        bounds: list[int | Outlet] = [0]
        bounds += itertools.accumulate(sizes[index] for index in range(count))
        return [x.slice(start, end, axis) for start, end in itertools.pairwise(bounds)]

    patch.spell(parts)


@downgrade(18, "Split")
def _state_uneven_sizes(patch: OpsetPatch) -> None:
    count, axis, shape = patch.take("num_outputs"), patch.attr("axis"), patch.fact().shape
    if count is None:
        return
    size = None if shape is None else shape[axis]
    if isinstance(size, int):
        chunk = math.ceil(size / count)
        if size % count:
            patch.set_input(1, [chunk] * (count - 1) + [size - chunk * (count - 1)])
        return
    total = patch.add("Gather", patch.add("Shape", patch.node.input(0)), [axis])
    most = patch.add("Div", patch.add("Add", total, [count - 1]), [count])
    last = patch.add("Sub", total, patch.add("Mul", most, [count - 1]))
    patch.set_input(1, patch.add("Concat", *[most] * (count - 1), last, axis=0))


@downgrade(11, "DepthToSpace")
def _reorder_channels(patch: OpsetPatch) -> None:
    if patch.take("mode") == "CRD":
        order = np.arange(patch.size(1), dtype=INT64).reshape(-1, patch.attr("blocksize") ** 2)
        patch.set_input(0, patch.add("Gather", patch.node.input(0), order.T.ravel(), axis=1))
