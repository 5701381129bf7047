"""Adapters to an older opset for operators that pick elements by their indices."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Outlet
from graphkit.ir.doors import editing
from graphkit.passes.conversions.opset.adapters import OpsetPatch, downgrade
from graphkit.passes.conversions.opset.downgrades import (
    count_axes_from_the_front,
    inputs_to_attributes,
)
from graphkit.types import INT64, is_float


@downgrade(10, "Slice")
def _steps_and_computed_bounds(patch: OpsetPatch) -> None:
    steps = patch.integers(4)
    is_fixed = all(patch.fact(index).array is not None for index in (1, 2))
    if is_fixed and all(step == 1 for step in steps):
        inputs_to_attributes(patch)
        return
    axes = patch.integers(3) or list(range(patch.size(0, index=1)))

    def bounds(vector: Outlet, index: int) -> list[int | Outlet]:
        if patch.fact(index).array is not None:
            return [*patch.integers(index)]
        return [vector[at].cast(INT64) for at in range(len(axes))]

    def by_gathering(x: Outlet, firsts: Outlet, lasts: Outlet, *_: Outlet) -> Outlet:
        starts, ends = bounds(firsts, 1), bounds(lasts, 2)
        for at, step in enumerate(steps):
            start = starts[at]
            if step < 0 and not (isinstance(start, int) and start >= -1):
                # Walking backwards from before the first element, ONNX takes it.
                starts[at] = (-x.dim(axes[at])).maximum(start)
        return x.slice(starts, ends, axes, steps or None)

    patch.spell(by_gathering)


@downgrade(11, "Slice")
def _slice_axes_from_the_front(patch: OpsetPatch) -> None:
    axes = patch.integers(3)
    if any(axis < 0 for axis in axes):
        patch.set_input(3, np.array(axes, patch.dtype(3)) % patch.rank())


@downgrade(11, "ScatterElements")
def _rename_scatter(patch: OpsetPatch) -> None:
    count_axes_from_the_front(patch)
    patch.become("Scatter", *patch.node.inputs, **patch.node.attrs)


@downgrade(11, "GatherElements")
def _index_every_axis(patch: OpsetPatch) -> None:
    rank = patch.rank()
    axis = patch.attr("axis") % rank

    def pick(x: Outlet, indices: Outlet) -> Outlet:
        key = [indices if at == axis else _coordinates(indices, at, rank) for at in range(rank)]
        return x[tuple(key)]

    patch.spell(pick)


@downgrade(11, "GatherND")
@downgrade(12, "GatherND")
def _index_leading_axes(patch: OpsetPatch) -> None:
    batches = patch.take("batch_dims", 0)
    if not batches and patch.schema.since_version > 11:
        return
    rank, depth = patch.rank(1) - 1, patch.size(-1, index=1)

    def pick(x: Outlet, indices: Outlet) -> Outlet:
        samples = [_coordinates(indices, axis, rank) for axis in range(batches)]
        return x[(*samples, *(indices.gather(at, rank) for at in range(depth)))]

    patch.spell(pick)


def _coordinates(indices: Outlet, axis: int, rank: int) -> Outlet:
    """The positions along one axis of `indices`, to broadcast against `rank` axes."""
    return editing.positions(indices.dim(axis)).unsqueeze([a for a in range(rank) if a != axis])


@downgrade(11, "TopK")
def _largest_and_sorted(patch: OpsetPatch) -> None:
    patch.set(sorted=None)
    if patch.attr("axis") != -1:
        count_axes_from_the_front(patch)
    if not patch.attr("largest") and is_float(patch.dtype()):
        patch.set(largest=None)
        patch.set_input(0, patch.add("Neg", patch.node.input(0)))
        patch.follow("Neg")


@downgrade(11, "OneHot")
def _no_negative_indices(patch: OpsetPatch) -> None:
    axis, known = patch.attr("axis"), patch.fact().array
    if axis < -1:
        axis += patch.rank() + 1
        patch.set(axis=axis)

    def from_the_front(indices: Outlet, depth: Outlet, values: Outlet) -> Outlet:
        # Opset 9 takes a negative index as out of range, where later ones count from the end.
        indices, count = indices.cast(INT64), depth.cast(INT64).reshape([])
        indices = (indices < 0).where((indices < -count).where(count, indices + count), indices)
        hot: Outlet = indices.graph.op("OneHot", indices, depth, values, axis=axis)
        return hot

    if known is None or (known < 0).any():
        patch.spell(from_the_front)
