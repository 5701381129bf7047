"""Gives another size to what an exporter worked out for one length: positions, masks and zeros."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkit.edit.patch import Patch
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import unchecked
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.resizing.lengths.sizes import SizeWalk
from graphkit.types import Array, Dim

_MAX_DEPTH = 24
_Sizes = Mapping[int, Dim]


class _StuckError(Exception):
    """No rule says how a value goes on."""


def extend_input(walk: SizeWalk, node: Node, index: int, sizes: _Sizes) -> bool:
    """Give new sizes to some axes of an input that the change did not reach, if that can be."""
    value = node.inputs[index]
    shape = [sizes.get(axis, dim) for axis, dim in enumerate(walk.shape(value))]
    try:
        with walk.trial():
            if not all(map(walk.can_measure, sizes.values())):
                raise _StuckError
            extender = _Extender(walk, walk.patch(node))
            extended = extender.extended(value, dict(sorted(sizes.items())), _MAX_DEPTH)
            walk.adopt(extended, value)
            walk.resize(walk.set_input(node, index, extended), shape)
    except _StuckError:
        return False
    return True


class _Extender:
    """Builds a value again at new sizes, and leaves the old one to its other readers."""

    def __init__(self, walk: SizeWalk, patch: Patch) -> None:
        self._walk, self._patch = walk, patch

    def extended(self, value: Outlet, sizes: _Sizes, depth: int) -> Outlet:
        walk, node = self._walk, value.producer
        key = (self._patch.graph, value, tuple(sizes.items()))
        if (found := walk.recall(key)) is not None:
            return found
        if all(walk.is_uniform(value, axis) for axis in sizes):
            found = self._repeated(value, sizes)
        elif (array := walk.old(value).array) is not None:
            found = self._continued(array, sizes)
        elif node is None or not depth or node.subgraphs or len(node.outputs) > 1:
            raise _StuckError
        else:
            found = self._computed(node, sizes, depth - 1)
        return walk.keep(key, found)

    def _repeated(self, value: Outlet, sizes: _Sizes) -> Outlet:
        walk, patch = self._walk, self._patch
        part: Any = walk.old(value).array
        is_known, part = part is not None, value if part is None else part
        for axis in sizes:
            part = part.take([0], axis) if is_known else patch.add("Gather", part, [0], axis=axis)
        counts = [sizes.get(axis, 1) for axis in range(len(walk.old_shape(value)))]
        return patch.add("Tile", part, walk.vector(patch, counts))

    def _positions(self, axis: int, size: Dim, rank: int) -> Outlet:
        column = [-1] + [1] * (rank - axis - 1)
        return self._patch.add("Reshape", self._walk.positions(self._patch, size), column)

    def _continued(self, array: Array, sizes: _Sizes) -> Outlet:
        """Numbers that count along the axes, or a mask that only tells earlier from later."""
        patch = self._patch
        if len(sizes) == 2 and (table := _triangles(array, *sizes)) is not None:
            rows, columns = (
                self._positions(axis, size, array.ndim) for axis, size in sizes.items()
            )
            ahead = patch.add("Cast", patch.add("Sub", rows, columns), to=np.dtype(np.float32))
            side = patch.add("Cast", patch.add("Sign", ahead), to=np.dtype(np.int64))
            zeros = np.ones(
                [1 if axis in sizes else n for axis, n in enumerate(array.shape)], np.int64
            )
            return patch.add("Gather", table, patch.add("Add", side, zeros))
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise _StuckError
        whole = array.astype(np.int64)
        first = whole[tuple(slice(1 if axis in sizes else None) for axis in range(array.ndim))]
        total: Any = first
        expected = first
        for axis, size in sizes.items():
            step = np.diff(whole, axis=axis)[tuple(map(slice, first.shape))]
            if not np.isin(step, (0, 1)).all():
                raise _StuckError
            count = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis - 1))
            expected = expected + count * step
            total = patch.add(
                "Add", total, patch.add("Mul", self._positions(axis, size, array.ndim), step)
            )
        if not np.array_equal(expected, array):
            raise _StuckError
        return patch.add("Cast", total, to=array.dtype)

    def _computed(self, node: Node, sizes: _Sizes, depth: int) -> Outlet:
        walk, patch, result = self._walk, self._patch, node.outputs[0]
        old, data = walk.old_shape(result), node.input(0)
        shape = [sizes.get(axis, dim) for axis, dim in enumerate(walk.shape(result))]
        if data is None or not walk.has_rank(data):
            raise _StuckError
        source = walk.old_shape(data)
        if has_trait(node.schema, Trait.RESHAPES):
            before, after = (
                [at for at, dim in enumerate(each) if dim != 1] for each in (source, old)
            )
            if [source[at] for at in before] != [old[at] for at in after] or set(sizes) - set(
                after
            ):
                raise _StuckError
            inner = self.extended(
                data, {before[after.index(at)]: n for at, n in sizes.items()}, depth
            )
            return patch.add("Reshape", inner, walk.vector(patch, shape))
        if node.is_op("Expand"):
            added = len(old) - len(source)
            own = {
                at - added: n for at, n in sizes.items() if at >= added and source[at - added] != 1
            }
            inner = self.extended(data, own, depth) if own else data
            return patch.add("Expand", inner, walk.vector(patch, shape))
        if node.is_op("Range") and (start := walk.old(data).array) is not None:
            step = walk.old(node.inputs[2]).array
            if step is None or step != 1:
                raise _StuckError
            return patch.add(
                "Add", patch.add("Cast", walk.positions(patch, sizes[0]), to=start.dtype), start
            )
        if node.is_op("Slice") and all(source[axis] != old[axis] for axis in sizes):
            return self._longer_slice(node, sizes)
        if node.is_op("Trilu"):
            return self._copy(node, {0: sizes}, depth)
        return self._copy(node, self._sizes_of_inputs(node, sizes), depth)

    def _longer_slice(self, node: Node, sizes: _Sizes) -> Outlet:
        """The first rows of a table, such as one of positions. A run fails if it has too few."""
        walk, patch = self._walk, self._patch
        starts, rank = walk.listed(node, "starts"), len(walk.old_shape(node.outputs[0]))
        listed = walk.listed(node, "axes") or list(range(len(starts or ())))
        if not starts or any(starts) or set(walk.listed(node, "steps") or [1]) != {1}:
            raise _StuckError
        taken: Outlet = node.inputs[0]
        for axis in (each % rank for each in listed if isinstance(each, int)):
            size = sizes.get(axis, walk.shape(node.outputs[0])[axis])
            taken = patch.add("Gather", taken, walk.positions(patch, size), axis=axis)
        return taken

    def _sizes_of_inputs(self, node: Node, sizes: _Sizes) -> dict[int, _Sizes]:
        walk, axes = self._walk, self._walk.axes(node)
        labels = {axes.outputs[0][axis]: size for axis, size in sizes.items()} if axes else {}
        if axes is None or not all(label[0].isalpha() for label in labels):
            raise _StuckError
        return {
            index: {
                axis: labels[role.lower()]
                for axis, role in enumerate(roles)
                if role.lower() in labels and walk.old_shape(value)[axis] != 1
            }
            for index, (value, roles) in enumerate(zip(node.inputs, axes.inputs, strict=True))
        }

    def _copy(self, node: Node, sizes: Mapping[int, _Sizes], depth: int) -> Outlet:
        inputs = [
            self.extended(value, sizes[index], depth) if sizes.get(index) else value
            for index, value in enumerate(node.inputs)
        ]
        cloner = unchecked.Cloner(outside=lambda value: value, prefix="resized/")
        copy = cloner.node(node, self._patch.graph, self._patch.node)
        Patch(copy).rewire(*inputs)
        unchecked.set_declared(copy.outputs[0], None)
        result: Outlet = copy.outputs[0]
        return result


def _triangles(array: Array, rows: int, columns: int) -> Array | None:
    """The values above, on and below the diagonal, if an array has no others."""
    square = np.moveaxis(array, (rows, columns), (-2, -1))
    count = square.shape[-1]
    if square.shape[-2] != count or count < 3:
        return None
    table = square.reshape(-1, count, count)[0, (0, 0, 1), (1, 0, 0)]
    sides = np.sign(np.subtract.outer(np.arange(count), np.arange(count))) + 1
    return table if (square == table[sides]).all() else None
